# SPDX-License-Identifier: GPL-2.0
"""Judge from the sources, before anything is compiled, whether a profile is of this kernel."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

from pibe_kbuild.dispatch import warn
from pibe_kbuild.profile import Profile, ProfileError

# The weight that must fit, in percent of the weight whose callers claim to be in the tree. The
# slack is for functions that have moved, and for macros that _MACRO_PREFIX does not know.
_MIN_PERCENT_OF_TREE = 50
# The weight that must fit, in percent of all weight. It is low because most of the weight may
# belong to an out-of-tree module.
_MIN_PERCENT_OF_ALL = 1

# What SYSCALL_DEFINE, BPF_CALL, DEFINE_IDTENTRY and TRACE_EVENT put before the name in the source.
_MACRO_PREFIX = re.compile(
    r"__(?:x64|x32|ia32|do|se)_(?:compat_)?sys_"
    r"|(?:__traceiter|__bpf_trace|perf_trace|trace_event_raw_event|trace)_"
    r"|_+"
)


class _Sources:
    def __init__(self, srctree: Path) -> None:
        self._srctree = srctree
        self._top_directories = {path.name for path in srctree.iterdir() if path.is_dir()}
        self._words: dict[str, set[bytes] | None] = {}

    def claims(self, function: str) -> bool:
        """Return whether the function's file name starts with a directory of the kernel tree.

        Those of an out-of-tree module do not, since they are relative to the module's own
        directory.
        """
        top, slash, _ = function.partition("/")
        return bool(slash) and top in self._top_directories and "/../" not in function

    def misfit(self, function: str) -> str | None:
        """Return why `function` is not in the tree, or None if it is."""
        file, _, symbol = function.rpartition(":")
        words = self._read_words(file) if self.claims(function) else None
        if words is None:
            return f"there is no {file}"
        name = symbol.partition(".")[0]  # without the suffix of a compiler's clone
        prefix = _MACRO_PREFIX.match(name)
        if name.encode() in words or (prefix and name[prefix.end() :].encode() in words):
            return None
        return f"{file} has no {symbol}"

    def _read_words(self, file: str) -> set[bytes] | None:
        if file not in self._words:
            path = self._srctree / file
            exists = os.path.isfile(path)  # noqa: PTH113 (Path.is_file() raises on long names)
            self._words[file] = set(re.findall(rb"\w+", path.read_bytes())) if exists else None
        return self._words[file]


def check_fit(profile: Profile, srctree: Path) -> None:
    """Refuse a profile of some other kernel, and warn about one that is mostly of other code."""
    sources = _Sources(srctree)
    weights: Counter[str] = Counter()
    for edge, count in profile.counts.items():
        # A profile that JumpSwitches learned names no files. Only the link can judge such callers.
        if ":" in edge.caller:
            weights[edge.caller] += count
    total = sum(weights.values())
    if not total:
        return

    fitting = 0
    for caller, weight in weights.most_common():
        if not sources.misfit(caller):
            fitting += weight
            # A few callers have most of the weight, so a good profile passes after a few files.
            if 100 * fitting >= _MIN_PERCENT_OF_TREE * total:
                return

    share = f"only {100 * fitting // total}% of its weight has callers in {srctree.resolve()}"
    claimed = sum(weight for caller, weight in weights.items() if sources.claims(caller))
    if 100 * fitting >= max(_MIN_PERCENT_OF_TREE * claimed, _MIN_PERCENT_OF_ALL * total):
        warn(f"{profile.path}: {share}; that is right only if out-of-tree modules did the rest")
        return

    misfits = {caller: reason for caller in weights if (reason := sources.misfit(caller))}
    heaviest = max(
        (edge for edge in profile.counts if edge.caller in misfits), key=profile.counts.__getitem__
    )
    raise ProfileError(
        profile.path,
        profile.lines[heaviest],
        f"the profile is from an unrelated kernel: {misfits[heaviest.caller]}, and {share}",
        "record one on a kernel built from this tree with CONFIG_PIBE_PROFILE=y",
    )
