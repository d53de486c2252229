# SPDX-License-Identifier: GPL-2.0
"""Test "pibe record" and "pibe export" on real kernels, with this machine's Python in the guest."""

import pytest

from pibe_kbuild.profile import parse_profile

READS = 3000


@pytest.fixture(scope="module")
def saved(boot, command_files):
    script = f"""
        cd /out
        debug=/sys/kernel/debug/pibe
        attempt() {{ name=$1; shift; "$@" 2>$name || echo "status $?" >>$name; }}

        echo 0 >$debug/enable
        pibe record -o recorded -- dd if=/dev/zero of=/dev/null bs=1 count={READS}
        cat $debug/enable >left-off
        pibe export -o exported
        cat $debug/edges >edges

        echo 1 >$debug/enable
        attempt nested pibe record -o outer -- pibe record -o inner -- true
        cat $debug/enable >left-on
        echo 0 >$debug/enable

        mkdir -p /etc
        echo nobody:x:65534:65534::/:/bin/sh >/etc/passwd
        attempt not-root su nobody -c 'pibe record -o /tmp/profile -- true'
        umount /sys/kernel/debug
        attempt not-mounted pibe record -o refused -- true
    """
    return boot("profile", script, files=command_files).check().files


def test_record_counts_the_command(saved):
    counts = parse_profile(saved["recorded"], "recorded").counts
    reads = sum(n for edge, n in counts.items() if edge.callee == "drivers/char/mem.c:read_zero")
    assert reads == READS


def test_export_saves_what_the_kernel_prints(saved):
    assert saved["exported"] == saved["edges"] == saved["recorded"]


def test_counting_is_left_as_it_was(saved):
    assert (saved["left-off"], saved["left-on"]) == (b"0\n", b"1\n")


def test_profile_is_saved_when_the_command_fails(saved):
    assert parse_profile(saved["outer"], "outer").counts


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        ("nested", b"another 'pibe record'"),
        ("not-root", b"run this as root"),
        ("not-mounted", b"mount -t debugfs"),
    ],
)
def test_refusal(saved, attempt, remedy):
    assert remedy in saved[attempt] and saved[attempt].endswith(b"status 1\n")
    assert not {"inner", "refused"} & saved.keys()


@pytest.mark.parametrize(
    ("name", "cmdline", "remedy"),
    [
        ("baseline", "", "CONFIG_PIBE_PROFILE=y"),
        ("profile", "lockdown=integrity", "boot without lockdown"),
    ],
)
def test_kernel_that_cannot_be_profiled(boot, command_files, name, cmdline, remedy):
    script = "pibe record -o /out/profile -- touch /out/ran"
    result = boot(name, script, files=command_files, cmdline=cmdline)
    assert remedy in result.output
    assert (result.status, result.files) == (1, {})
