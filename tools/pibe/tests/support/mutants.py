# SPDX-License-Identifier: GPL-2.0
"""Plant faults in a copy of a real kernel's code or tables, and undo them again."""

import shutil
import struct

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder

from pibe.image import patches
from pibe.image.binary import Binary

NOP, INT3, RET = b"\x90", b"\xcc", b"\xc3"
JUMP, CALL = b"\xe9", b"\xe8"
LFENCE, RELOAD = b"\x0f\xae\xe8", b"\x48\xc1\x24\x24\x00"
# struct alt_instr
ALTERNATIVE = struct.Struct("<iiIBB")


def relative(origin, target):
    return struct.pack("<i", target - origin)


class Code:
    """Code whose changes can be undone. Subclasses provide read(), address_of() and _write()."""

    def __init__(self):
        self._undo = []

    def write(self, address, content):
        self._undo.append((address, self.read(address, len(content))))
        self._write(address, content)

    def restore(self):
        while self._undo:
            self._write(*self._undo.pop())

    def find(self, symbol, code):
        start = self.address_of(symbol)
        return start + self.read(start, 1024).index(code)

    def replace(self, symbol, old, new):
        """Change the first `old` at or after the symbol."""
        self.write(self.find(symbol, old), new.ljust(len(old), NOP))

    def instruction_at(self, address):
        return Decoder(64, self.read(address, 15), ip=address).decode()

    def redirect(self, site, target):
        end = self.instruction_at(site).next_ip
        self.write(end - 4, relative(end, target))


class Vmlinux(Code):
    """A copy of a vmlinux. Its `binary` maps the file, and so sees each change at once."""

    def __init__(self, original, directory):
        super().__init__()
        self.path = directory / "vmlinux"
        shutil.copyfile(original, self.path)
        self.binary = Binary(self.path)
        self.read, self.address_of = self.binary.read, self.binary.address_of
        with self.path.open("rb") as file:
            sections = [section.header for section in ELFFile(file).iter_sections()]
        self._loaded = [each for each in sections if each.sh_flags & SH_FLAGS.SHF_ALLOC]

    def _write(self, address, content):
        home = next(each for each in self._loaded if 0 <= address - each.sh_addr < each.sh_size)
        with self.path.open("r+b") as file:
            file.seek(home.sh_offset + address - home.sh_addr)
            file.write(content)

    def sites(self, table):
        """Return one site from each of many ordinary functions, by the function's name."""
        ordinary = range(self.address_of("vfs_read"), self.address_of("__sched_text_start"))
        listed = sorted(site for site in patches.sites(self.binary, table) if site in ordinary)
        named = {each.name: site for site in listed if (each := self.binary.function_at(site))}
        return {name: site for name, site in named.items() if len(self.binary.symbols[name]) == 1}

    def row_of(self, site, table, size=4):
        """Return the address of the first row that names `site`."""
        rows = self.binary.section(table)[::size]
        content = self.binary.content_of(table)
        distances = (struct.unpack_from("<i", content, row - rows.start)[0] for row in rows)
        return next(row for row, away in zip(rows, distances, strict=True) if row + away == site)

    def unlist(self, site, table):
        """Hide a site from its table, by making its row repeat a neighbouring row's site."""
        row = self.row_of(site, table)
        neighbour = row - 4 if row > self.binary.section(table).start else row + 4
        other = neighbour + struct.unpack("<i", self.read(neighbour, 4))[0]
        self.write(row, relative(row, other))

    def alternative_of(self, site):
        return self.row_of(site, ".altinstructions", ALTERNATIVE.size)

    def set_alternative(self, row, site, size, replacement, condition):
        distances = site - row, replacement.start - (row + 4)
        self.write(row, ALTERNATIVE.pack(*distances, condition, size, len(replacement)))


class LiveCopy(Code):
    def __init__(self, text):
        super().__init__()
        self.text = text
        self.read, self._write, self.address_of = text.read, text.write, text.addresses.get
