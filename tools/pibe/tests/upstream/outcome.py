# SPDX-License-Identifier: GPL-2.0
"""What one run of one test command showed.

Unlike ktap.py this reader accepts any dialect and a run that broke off: the cases that are
missing on one kernel show up in the comparison.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from pibe.lab.guest import find_splats

PASS, FAIL, SKIP = "passed", "failed", "skipped"
EXIT_STATUS = "exit status"
CRASH = "the guest crashed or hung"
STACK_BYTES = 16384

_KSFT_SKIP = 4
_DIALECTS = [
    re.compile(pattern)
    for pattern in (
        # TAP. ftracetest's UNRESOLVED means that a program or a module is missing.
        r"(?:not )?ok \d+ ?(?P<name>.*?) ?# (?P<word>SKIP|XFAIL|UNRESOLVED)\b.*",
        r"(?P<word>ok|not ok) \d+ ?(?P<name>.*)",
        # x86, vDSO and others that predate TAP.
        r"\[(?P<word>OK|PASS|FAIL|SKIP)\]\s+(?P<name>.*)",
        # livepatch
        r"TEST: (?P<name>.*) \.\.\. (?P<word>ok|not ok)",
        # test_bpf
        r"test_bpf: #\d+ (?P<name>.*?) (?:jited:.*)?(?P<word>PASS|FAIL).*",
        # stress-ng's metrics. A stressor that completed no operation has verified nothing.
        r"stress-ng: metrc: \[\d+\] (?P<name>\S+) +(?P<word>0|(?=[1-9]))\d* +\d+\.\d\d .*",
        r"stress-ng: error: \[\d+\] (?P<name>(?P<word>No stress workers) invoked).*",
    )
]
_VERDICTS = {
    **dict.fromkeys(["ok", "OK", "PASS", ""], PASS),
    **dict.fromkeys(["not ok", "FAIL"], FAIL),
    **dict.fromkeys(["SKIP", "XFAIL", "UNRESOLVED", "0", "No stress workers"], SKIP),
}
# Process ids, addresses and durations differ from run to run, but line numbers do not.
_NUMBER = re.compile(r"(?<!\.[chS]:)\b(?:(?:0x)+[0-9a-f]+|[0-9a-f]{8,}|\d+)(?:[nmu]?s)?\b")
_TIMESTAMP = re.compile(r"^\[ *\d+\.\d+\]")


def without_numbers(line):
    return _NUMBER.sub("N", _TIMESTAMP.sub("", line).strip())


@dataclass(frozen=True)
class Outcome:
    status: int | None
    """The exit status, or None if the guest did not live to tell."""
    output: str
    log: str
    """What the kernel logged meanwhile."""
    seconds: float = 0

    @cached_property
    def verdicts(self):
        """The verdict on each case that the command reported, and on its exit status."""
        verdicts, seen = {}, Counter()
        for line in f"{self.output}\n{self.log}".splitlines():
            line = _TIMESTAMP.sub("", line).strip()
            if match := next(filter(None, (form.fullmatch(line) for form in _DIALECTS)), None):
                name = without_numbers(match["name"])
                seen[name] += 1
                verdicts[f"{name} #{seen[name]}"] = _VERDICTS[match["word"]]
        only_skips = set(verdicts.values()) == {SKIP}
        if self.status == _KSFT_SKIP or (self.status == 0 and only_skips):
            return verdicts | {EXIT_STATUS: SKIP}
        return verdicts | {EXIT_STATUS: PASS if self.status == 0 else FAIL}

    @property
    def passed(self):
        return {case for case, verdict in self.verdicts.items() if verdict == PASS}

    @property
    def tally(self):
        """Cases by verdict. The exit status counts only if no case has said as much."""
        *cases, status = self.verdicts.values()
        return Counter(cases if status in cases else [*cases, status])

    @property
    def warnings(self):
        # Inlining changes which function a warning is in, but not its file and line.
        splats = (re.sub(r" \S+\+0x.*", "", line) for line in find_splats(self.log))
        return {*map(without_numbers, splats), *([CRASH] if self.status is None else [])}

    @property
    def stack_depth(self):
        """The most bytes of stack that CONFIG_DEBUG_STACK_USAGE or the stack tracer reported."""
        left = re.findall(r"used greatest stack depth: (\d+) bytes left", self.log)
        traced = re.findall(r"^ +0\) +(\d+) +\d+ +\S+\+0x", self.output, re.MULTILINE)
        return max([*(STACK_BYTES - int(each) for each in left), *map(int, traced)], default=0)
