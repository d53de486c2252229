# SPDX-License-Identifier: GPL-2.0
"""Say what a file is, unpack it, and check how it was built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from elftools.common.exceptions import ELFError

from pibe.image import compression
from pibe.image.binary import Binary
from pibe.image.thunk_list import PIBE_RETURN_THUNK
from pibe.support.errors import PibeError
from pibe.verify.boot import check_thunks
from pibe.verify.findings import DEFENCES, UNGUARDED, Fault, Findings
from pibe.verify.image import Image
from pibe.verify.linked import check_code

_MODULES = (".ko", *(f".ko{suffix}" for suffix in compression.SUFFIXES))
_BOOT_MAGIC, _BOOT_MAGIC_OFFSET = b"HdrS", 0x202
_NAME_ANOTHER = "name the vmlinux of the build directory or the debug package, or a module"


def find_modules(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*.ko*") if path.name.endswith(_MODULES))


def check_file(path: Path, wanted: frozenset[str], findings: Findings) -> None:
    with _opened(path) as binary:
        built: frozenset[str] = frozenset()
        if binary.is_module and binary.section(".gnu.linkonce.this_module"):
            _check_module_mark(binary, findings)
        elif binary.is_module or not binary.section(".init.text"):
            raise PibeError(f"this is neither a linked kernel nor a module; {_NAME_ANOTHER}")
        elif binary.mentions(PIBE_RETURN_THUNK):
            built = _check_options(binary, wanted, findings)
        elif binary.mentions("start_kernel"):
            findings.faults.append(Fault("it was built without CONFIG_PIBE_HARDEN"))
            return
        else:
            raise PibeError(f"it lacks the symbols of a kernel; {_NAME_ANOTHER}")
        image = Image(binary)
        if built:
            check_thunks(image, built, wanted, findings)
        check_code(image, findings)


def _check_module_mark(module: Binary, findings: Findings) -> None:
    if b"pibe=checked" not in module.content_of(".modinfo").split(b"\0"):
        findings.faults.append(Fault("it was not built against a hardened kernel; rebuild it"))
    findings.not_checked.append("the thunks themselves, which are in its kernel")


def _check_options(vmlinux: Binary, wanted: frozenset[str], findings: Findings) -> frozenset[str]:
    """Return the defences that it was built with. Boot takes out the thunks that none needs."""
    address = vmlinux.address_of("pibe_build_options")
    if address is None:
        findings.doubts.append("it does not name its defences; rebuild it with this PIBE")
        return frozenset()
    *defences, is_unguarded = vmlinux.read(address, len(DEFENCES) + 1)
    built = [name for name, on in zip(DEFENCES, defences, strict=True) if on]
    findings.faults += [
        Fault(f"it was built without {name}; turn that on, or give --without {name}")
        for name in DEFENCES
        if name in wanted and name not in built
    ]
    if is_unguarded:
        findings.faults.append(Fault(UNGUARDED))
    findings.checked.append(f"the defences that it was built with: {', '.join(built) or 'none'}")
    findings.not_checked.append("boot options and switches; run 'pibe verify' once it has booted")
    return frozenset(built)


@contextmanager
def _opened(path: Path) -> Iterator[Binary]:
    if not path.is_file():
        cause = "this directory has no modules" if path.is_dir() else "there is no such file"
        raise PibeError(f"{cause}; {_NAME_ANOTHER}")
    with path.open("rb") as file:
        file.seek(_BOOT_MAGIC_OFFSET)
        if file.read(len(_BOOT_MAGIC)) == _BOOT_MAGIC:
            raise PibeError(f"a bzImage has no symbols to find the thunks by; {_NAME_ANOTHER}")

    with compression.unpacked(path) as plain:
        try:
            yield Binary(plain)
        except PibeError as error:
            raise PibeError(str(error).removeprefix(f"{plain}: ")) from None
        except (ELFError, LookupError, OverflowError, ValueError):
            raise PibeError("its ELF tables are damaged; copy or build it again") from None
