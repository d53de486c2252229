# SPDX-License-Identifier: GPL-2.0
"""Keep the results of slow runs, so that an interrupted command resumes and none runs twice."""

import fcntl
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from pibe_kbuild.atomic import write_atomically

T = TypeVar("T")

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def _by_content(value: object) -> str:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Path):
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    raise TypeError(f"a {type(value).__name__} cannot be part of a key")


def digest(inputs: object) -> str:
    """Hash JSON data that may also hold bytes and paths. A path stands for its file's content."""
    text = json.dumps(inputs, default=_by_content, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class ResultCache:
    """A directory of results, each in a file that is named by a hash of its inputs.

    Several threads and commands may share the directory. It is safe to delete, because a missing
    result is produced again.
    """

    directory: Path

    def get(self, inputs: object, produce: Callable[[], T]) -> T:
        """Return the stored result for `inputs`, or else call `produce` and store its result.

        `inputs` must include everything that can change the result. The result must be JSON data.
        It is converted to JSON and back even on the first call, so every caller sees the same
        types. A second caller with the same inputs waits for the first. If `produce` raises,
        nothing is stored.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{digest(inputs)}.json"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                return cast(T, json.loads(path.read_bytes()))
            except (FileNotFoundError, ValueError):
                pass
            text = json.dumps(produce())
            write_atomically(path, text.encode())
            return cast(T, json.loads(text))

    @contextmanager
    def until_finished(self, inputs: object) -> Iterator["ResultCache"]:
        """Yield a cache for the rounds of one timed run, and delete it when the run finishes.

        This lets an interrupted run resume. Times differ from run to run, so a finished run is
        never reused, and neither are rounds from before the machine was last booted.
        """
        parts = ResultCache(self.directory / f"unfinished-{digest([inputs, _BOOT_ID])}")
        yield parts
        shutil.rmtree(parts.directory, ignore_errors=True)
