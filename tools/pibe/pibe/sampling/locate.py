# SPDX-License-Identifier: GPL-2.0
"""Find the vmlinux and the modules that were sampled, by their build IDs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pibe.image import compression
from pibe.image.binary import Binary
from pibe.image.space import AddressSpace
from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import warn

_DEBUG = Path("/usr/lib/debug")
_VMLINUX_PLACES = (
    "vmlinux",
    "/lib/modules/{release}/build/vmlinux",
    "/usr/lib/debug/boot/vmlinux-{release}",
    "/usr/lib/debug/lib/modules/{release}/vmlinux",
    "/boot/vmlinux-{release}",
)
_MODULE_PLACES = ("/usr/lib/debug/lib/modules/{release}", "/lib/modules/{release}")
_MODULE_SUFFIXES = (".ko", ".ko.debug", *(f".ko{suffix}" for suffix in compression.SUFFIXES))


class LoadedModule(NamedTuple):
    name: str
    build_id: str | None
    address: int


class ModuleFiles(NamedTuple):
    """One file, or an installed module and what its debug package has for it."""

    code: Path
    line_tables: Path

    def open(self) -> Binary:
        module = _open(self.code)
        if self.line_tables != self.code:
            module.described_by = _open(self.line_tables)
        return module


def find_vmlinux(build_id: str | None, release: str | None, given: Path | None) -> Binary:
    """Return `given` unless it is another build, or else search the usual places."""
    if given:
        vmlinux = Binary(given)
        if vmlinux.is_module:
            raise PibeError(
                f"{given}: this is a module or an object file; give --vmlinux a vmlinux"
            )
        if not _is_build(vmlinux, build_id):
            raise PibeError(
                f"{given}: its build ID is {vmlinux.build_id or 'missing'}, but the samples are "
                f"from a kernel with build ID {build_id}; give --vmlinux that kernel's vmlinux"
            )
        vmlinux.check_resolvable()
        return vmlinux
    if not build_id:
        raise PibeError("the samples have no build ID; name their kernel's file with --vmlinux")
    places = [Path(place.format(release=release)) for place in _VMLINUX_PLACES if release]
    for _, found in _builds([*places, *_by_build_id(build_id)], build_id):
        if found.has_code and found.has_line_tables:
            return found
    raise PibeError(
        f"found no vmlinux with line tables and build ID {build_id}; "
        "install the kernel's debug package, or name the file with --vmlinux"
    )


class ModuleFinder:
    def __init__(self, vmlinux: Binary, directories: Sequence[Path]) -> None:
        for directory in directories:
            if not directory.is_dir():
                raise PibeError(f"{directory}: no such directory; check the path after --modules")
        self._vmlinux = vmlinux
        self._directories = directories

    def load(self, space: AddressSpace, module: LoadedModule) -> Binary | None:
        """Load the module's file, or warn that there is none."""
        name, build_id, address = module
        paths = [*self._files.get(module_name(name), []), *_by_build_id(build_id)]
        if files := next(self._usable(paths, build_id), None):
            binary = files.open()
            space.load(binary, address)
            return binary
        wanted = f"line tables and build ID {build_id}" if build_id else "line tables"
        warn(
            f"found no {name}.ko with {wanted}, so its calls are left out; name its directory "
            "with --modules, and that of its debug file too if they are apart"
        )
        return None

    def named(self) -> Iterator[ModuleFiles]:
        """Yield the usable modules that have line tables in the directories that the user named."""
        return self._usable(_module_files(self._directories), None)

    def _usable(self, paths: Sequence[Path], build_id: str | None) -> Iterator[ModuleFiles]:
        for path, described in _builds(paths, build_id):
            if not described.has_line_tables:
                continue
            if described.has_code:
                yield ModuleFiles(path, path)
            elif described.build_id:
                others = paths if build_id else self._files[module_name(path.name)]
                for other, installed in _builds(others, described.build_id):
                    if installed.has_code:
                        yield ModuleFiles(other, path)
                        break

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        build = self._vmlinux.path.parent
        order = build / "modules.order"
        built = order.read_text().split() if order.is_file() else []
        usual = [Path(place.format(release=self._vmlinux.release)) for place in _MODULE_PLACES]
        files = defaultdict(list)
        for path in [
            *_module_files(self._directories),
            *((build / name).with_suffix(".ko") for name in built),
            *_module_files([build / "modules", *usual]),
        ]:
            files[module_name(path.name)].append(path)
        return files


def _module_files(directories: Iterable[Path]) -> list[Path]:
    paths = (path for directory in directories for path in sorted(directory.rglob("*.ko*")))
    return [path for path in paths if path.name.endswith(_MODULE_SUFFIXES)]


def module_name(file: str) -> str:
    """Return a module's name from perf's name for it, which is a file name or is in brackets."""
    return Path(file.strip("[]")).name.partition(".ko")[0].replace("-", "_")


def _by_build_id(build_id: str | None) -> Iterator[Path]:
    if build_id:
        yield _DEBUG / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def _builds(paths: Iterable[Path], build_id: str | None) -> Iterator[tuple[Path, Binary]]:
    for path in paths:
        try:
            binary = _open(path)
        except PibeError:
            continue
        if _is_build(binary, build_id):
            yield path, binary


def _open(path: Path) -> Binary:
    """Open a file that may be compressed. Binary maps it, so the unpacked copy can go at once."""
    with compression.unpacked(path) as plain:
        binary = Binary(plain)
    binary.path = path
    return binary


def _is_build(binary: Binary, build_id: str | None) -> bool:
    """The kernel and perf pad a short build ID with zeroes."""
    return not build_id or (binary.build_id or "").rstrip("0") == build_id.rstrip("0")
