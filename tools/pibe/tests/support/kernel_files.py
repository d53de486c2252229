# SPDX-License-Identifier: GPL-2.0
"""Read facts from the files that a kernel build leaves: symbols, build ID and switch plan."""

import re

from elftools.elf.elffile import ELFFile


def build_id(path):
    with path.open("rb") as file:
        notes = (note for s in ELFFile(file).iter_sections("SHT_NOTE") for note in s.iter_notes())
        return next(note.n_desc for note in notes if note.n_type == "NT_GNU_BUILD_ID")


def address_of(built, symbol):
    symbols = (built.directory / "System.map").read_text()
    return int(re.search(rf"^(\w+) . {symbol}$", symbols, re.MULTILINE)[1], 16)


def symbols(kernel):
    lines = (kernel.directory / "System.map").read_text().splitlines()
    return [(name, int(address, 16)) for address, _, name in map(str.split, lines)]


def read_plan(path):
    return {key: float(number) for key, number in map(str.split, path.read_text().splitlines())}
