# SPDX-License-Identifier: GPL-2.0
"""pibe completion: let a shell complete subcommands, options and their values."""

import argparse

from pibe.support.usage import Subparsers, add_examples


def run(args: argparse.Namespace) -> int:
    import argcomplete

    print(argcomplete.shellcode(["pibe"], shell=args.shell))
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "completion",
        help="print a shell's completion script",
        description="Print the script that makes a shell complete pibe's command lines.",
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell")
    add_examples(
        parser,
        {
            'eval "$(pibe completion bash)"': "in ~/.bashrc",
            'eval "$(pibe completion zsh)"': "in ~/.zshrc, after compinit",
            "pibe completion fish | source": "in ~/.config/fish/config.fish",
        },
    )
    parser.set_defaults(run=run)
