# SPDX-License-Identifier: GPL-2.0
"""A strict reader of KTAP, for which a crash, a skip or an empty run is no pass."""

import re

_LINE = re.compile(
    r"^(?:\[[^\]\n]*\] )?(?P<indent> *)(?:"
    r"(?P<version>K?TAP version \d+)"
    r"|1\.\.(?P<plan>\d+).*"
    r"|(?P<verdict>ok|not ok) \d+ (?P<name>.*?)(?: # (?P<directive>[A-Z]+).*)?"
    r")$",
    re.MULTILINE,
)


def verdicts(text):
    """Return (name, verdict) for each result at any depth; a directive is the verdict."""
    results = []
    plans, counts = {}, {}

    def close(depth):
        planned, count = plans.pop(depth), counts.pop(depth)
        assert count, f"no tests ran:\n{text}"
        # KUnit prints no plan for the parameters of a test.
        assert planned == count or (planned is None and depth), f"the run broke off:\n{text}"

    for line in _LINE.finditer(text):
        depth = len(line["indent"])
        for deeper in [other for other in plans if other > depth]:
            close(deeper)
        if line["version"]:
            if depth in plans:
                close(depth)
            plans[depth], counts[depth] = None, 0
            continue
        assert depth in plans, f"no KTAP header:\n{text}"
        if line["plan"]:
            plans[depth] = int(line["plan"])
        else:
            counts[depth] += 1
            results.append((line["name"], line["directive"] or line["verdict"]))

    assert 0 in plans, f"no KTAP output:\n{text}"
    for depth in list(plans):
        close(depth)
    return results


def assert_passed(text):
    assert all(verdict == "ok" for _, verdict in verdicts(text)), text
