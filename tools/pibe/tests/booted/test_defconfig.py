# SPDX-License-Identifier: GPL-2.0
"""Test PIBE on x86-64 defconfig: the thunks that are left, the text size and the modules.

Other tests make sure that the baseline differs in nothing but PIBE, so that the comparison is
fair.
"""

import json
import re
import sys

import pytest

from pibe.lab.bench.counting import WITHOUT_STOCK_THUNKS
from pibe.support.programs import run as run_program
from pibe_kbuild.kconfig import parse_config
from support import ktap
from support.counting import bare_places, count_briefly
from support.guest_scripts import VULNERABILITIES
from support.selftests import MACHINES, as_text

pytestmark = pytest.mark.defconfig

BASELINE, OPTIMISED = "defconfig-baseline", "defconfig-pibe"

# Each pass loads the modules whose dependencies the last one loaded.
LOAD_MODULES = """
for pass in 1 2 3; do
    for module in /modules/*.ko; do insmod $module 2>/dev/null || true; done
done
rmmod pibe_selftest 2>/dev/null || true
cut -d ' ' -f 1 /proc/modules | sort >/out/loaded
"""
UNLOAD_MODULES = "for module in $(cut -d ' ' -f 1 /proc/modules); do rmmod $module; done\n"


@pytest.fixture(scope="module")
def summary(kernel):
    kernel(BASELINE), kernel(OPTIMISED)
    arguments = ["--no-build", "--kernel", OPTIMISED, "--suite", "lmbench", "--json"]
    report = json.loads(run_program([sys.executable, "-m", "pibe", "bench", *arguments]))
    print(json.dumps(report["summary"], indent=2))
    return report["summary"]


def test_bench_compares_with_the_same_configuration(summary):
    assert list(summary) == [BASELINE, OPTIMISED]
    assert summary[OPTIMISED]["baseline"] == BASELINE
    assert summary[BASELINE]["residual"] == pytest.approx(1)


def test_few_thunks_are_left(summary):
    assert summary[OPTIMISED]["residual"] <= 0.03
    assert summary[OPTIMISED]["bare"] == 0


def test_the_text_grows_little(summary):
    assert 1 < summary[OPTIMISED]["text"] <= 1.15


def test_only_pibe_options_differ_from_the_baseline(kernel):
    ours, theirs = (parse_config(kernel(name).config.read_text()) for name in (OPTIMISED, BASELINE))
    differences = {option for option, _ in ours.items() ^ theirs.items()}
    assert differences
    assert [option for option in differences if not option.startswith("CONFIG_PIBE")] == []


@pytest.mark.parametrize("machine", ["no-thunk", "srso", "its"])
def test_the_baseline_is_counted_without_its_thunks(kernel, machine):
    counted = count_briefly(kernel(BASELINE), ["lmbench"], MACHINES[machine][0], divisor=500)
    places = [symbol for symbol, _ in bare_places(kernel(BASELINE), counted)]
    assert len(places) > 500
    assert not re.findall(r"__x86_\w*_thunk|\w+_return_thunk|srso_\w+|\bits_\w+", " ".join(places))


def test_the_baseline_keeps_its_other_mitigations(boot):
    """The emulated CPU needs PTI, so the baseline must show it as on."""

    def vulnerabilities(name, cmdline):
        result = boot(name, VULNERABILITIES, cpu=MACHINES["its"][0], cmdline=cmdline).check()
        return dict(re.findall(r"/(\w+):(.*)", result.files["vulnerabilities"].decode()))

    ours, theirs = vulnerabilities(OPTIMISED, ""), vulnerabilities(BASELINE, WITHOUT_STOCK_THUNKS)
    assert theirs["meltdown"] == "Mitigation: PTI"
    differences = {name for name in ours if ours[name] != theirs[name]}
    assert differences <= {"spectre_v2", "retbleed", "indirect_target_selection"}


def test_its_modules_load_with_no_bare_branch(boot, run):
    stock = as_text(boot(BASELINE, LOAD_MODULES).check().files)
    result = run(OPTIMISED, f"{LOAD_MODULES}./live_text_test\n{UNLOAD_MODULES}")
    assert len(stock["loaded"].split()) >= 5
    assert as_text(result.files)["loaded"] == stock["loaded"]
    ktap.assert_passed(result.output)
