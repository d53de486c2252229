# SPDX-License-Identifier: GPL-2.0
"""Test that a hardened kernel refuses modules that objtool has not checked, unless told not to."""

import pytest

from support.selftests import PIBE, as_text, parse_status

LOAD = f"""
cat {PIBE}/status >/out/before
insmod /unchecked.ko 2>/dev/null || true
cat /proc/modules >/out/modules
cat {PIBE}/status >/out/after
dmesg >/out/log
"""


def load(boot, name, module, cmdline=""):
    return as_text(boot(name, LOAD, files={"unchecked.ko": module}, cmdline=cmdline).check().files)


def modules_line(status):
    return parse_status(status)["modules"]


@pytest.fixture(scope="module")
def unmarked(kernel):
    """Return one of the kernel's own modules without objtool's mark, and otherwise unchanged."""
    module = (kernel("defended").modules / "kunit.ko").read_bytes()
    assert module.count(b"pibe=checked\0") == 1
    return module.replace(b"pibe=checked\0", b"none=checked\0")


def assert_refused(files):
    assert files["modules"] == ""
    assert "refusing module kunit" in files["log"]
    assert "pibe=anymodule" in files["log"]
    assert modules_line(files["after"]) == "checked"


def test_an_unchecked_module_is_refused(boot, unmarked):
    assert_refused(load(boot, "defended", unmarked))


@pytest.mark.tracing
def test_the_module_of_a_stock_kernel_is_refused(boot, kernel):
    assert_refused(load(boot, "tracing", kernel("tracing-baseline").modules / "kunit.ko"))


def test_status_tells_once_one_is_let_in(boot, unmarked):
    files = load(boot, "defended", unmarked, "pibe=anymodule")
    assert files["modules"].startswith("kunit ")
    assert "module kunit may hold unthunked branches" in files["log"]
    assert "all were checked" in modules_line(files["before"])
    assert modules_line(files["after"]).startswith("UNPROTECTED")


def test_with_no_defence_any_module_loads(boot, unmarked):
    files = load(boot, "defended", unmarked, "pibe=off")
    assert files["modules"].startswith("kunit ")
    assert modules_line(files["after"]).startswith("any")
