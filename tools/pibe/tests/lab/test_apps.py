# SPDX-License-Identifier: GPL-2.0
"""Test the parts of "pibe bench --apps" that need no guest.

They are the window in which branches are counted, the download of packages, the choice of kernels
and the figures.
"""

import gzip
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from pibe.lab import guest_programs
from pibe.lab.bench.apps import command, general, report
from pibe.lab.bench.comparison import Outcome
from pibe.lab.bench.counting import Counts, pair_up
from pibe.lab.bench.figures import compare
from pibe.lab.building.profiles import PROFILES
from pibe.lab.kernels.definitions import GENERAL_PROFILE, KERNELS
from pibe.lab.workloads import training
from pibe.lab.workloads.apps import packages, session
from pibe.lab.workloads.apps.programs import PROGRAMS
from pibe.lab.workloads.workload import compile_c
from pibe.support.charts import write_chart
from pibe.support.errors import PibeError
from pibe_kbuild.profile import Edge, build_profile, format_profile, parse_profile

GUEST = Path(session.__file__).with_name("guest")


def counts(units, thunks=0, instructions=1000):
    """Return made-up counts for `units` units of work, each of which has 100 branches.

    `thunks` and `instructions` are also per unit.
    """
    entered = Counter({1: thunks * units})
    return Counts(units, instructions * units, 100 * units, 0, entered, Counter(), Counter())


def outcome(usual, **others):
    stock = {"test": counts(10)}
    suites = {name: compare({"test": others.get(name, usual)}, stock) for name in PROGRAMS}
    return Outcome("baseline", suites, {}, 1, None, [])


@pytest.fixture
def outcomes():
    return {
        "baseline": outcome(counts(10)),
        "paper": outcome(counts(10, 40), redis=counts(10, 10)),
        "llvm-pgo": outcome(counts(10, 20)),
        "pibe": outcome(counts(30, 1, 900), redis=counts(5, 7, 900)),
        "nginx-pibe": outcome(counts(10, 12), nginx=counts(10, 0)),
    }


def test_figures_are_per_unit_of_work_and_averaged_over_programs(outcomes):
    result = json.loads(json.dumps(report.as_json(outcomes)))
    assert result["summary"]["pibe"]["residual"] == pytest.approx(0.02)
    assert result["summary"]["pibe"]["instructions"] == pytest.approx(0.9)
    assert result["programs"]["pibe"]["redis"]["thunks"] == 7
    assert result["programs"]["pibe"]["redis"]["residual"] == pytest.approx(0.07)


def test_the_training_program_is_left_out_of_the_robustness_figure(outcomes):
    summary = report.as_json(outcomes)["summary"]
    assert summary["nginx-pibe"]["residual"] == pytest.approx(0.10)
    assert summary["nginx-pibe"]["residual_on_others"] == pytest.approx(0.12)
    assert summary["pibe"]["residual_on_others"] is None


def test_each_program_has_its_own_best_peer(outcomes):
    ratios = report.against_best_peer(outcomes)
    assert (ratios["nginx"], ratios["redis"]) == pytest.approx((1 / 20, 7 / 10))
    assert report.against_best_peer({name: outcomes[name] for name in ("baseline", "pibe")}) == {}


def test_tables_and_chart_show_every_program(outcomes, capsys, tmp_path):
    report.print_tables(outcomes)
    write_chart(tmp_path / "chart.svg", report.panels(outcomes))
    tables, chart = capsys.readouterr().out, (tmp_path / "chart.svg").read_text()
    assert "at most 70.0% of the best peer's (redis)" in " ".join(tables.split())
    assert all(name in tables and name in chart for name in PROGRAMS)


def test_the_default_kernels_share_one_profile():
    chosen = command.choose_kernels([], cross=False)
    assert set(chosen.values()) == {"baseline", "pibe", "paper", "call-switches", "llvm-pgo"}
    profiles = [KERNELS[name].profile for name in chosen.keys() - {"baseline", "call-switches"}]
    assert profiles == ["apps.profile"] * 3


def test_other_kernels_bring_their_baseline():
    assert list(command.choose_kernels(["defconfig-pibe", "demo-pibe"], cross=True).items()) == [
        ("defconfig-baseline", "defconfig-baseline"),
        ("defconfig-pibe", "defconfig-pibe"),
        ("baseline", "baseline"),
        ("pibe", "demo-pibe"),
        ("nginx-pibe", "nginx-pibe"),
        ("dbench-pibe", "dbench-pibe"),
    ]


def test_only_the_last_round_of_a_learning_kernel_is_kept():
    totals = {"branches": 1, "unfenced": 0, "sites": []}
    windows = [json.dumps({"instructions": number, **totals}) for number in (9, 4)]
    assert pair_up(["nginx get 1"] * 2, windows)["nginx"]["get"].instructions == 4


def test_a_short_program_weighs_as_much_as_a_long_one():
    short, long = Edge("a", "b", "1", "direct"), Edge("a", "c", "2", "direct")
    parts = {
        edge.callee: format_profile(build_profile([(edge, n)], kernel="6.12", source="counters"))
        for edge, n in ((short, 10), (long, 5000))
    }
    assert parse_profile(training.merged(parts), "merged").counts == {short: 5000, long: 5000}


# This program forks as many times as its argument says, after 1000 calls of getppid() each time. It
# then makes 1000 more calls, each with a write().
CLIENT = """
#include <stdlib.h>
#include <unistd.h>
int main(int, char **argv) {
    for (int forks = atoi(argv[1]); forks--;) {
        for (int i = 0; i < 1000; i++) getppid();
        if (!fork()) _exit(0);
    }
    for (int i = 0; i < 1000; i++) { getppid(); write(1, ".", 1); }
}
"""


@pytest.mark.parametrize(
    ("forks", "calls", "status", "done"),
    [(0, 40, -signal.SIGKILL, 50), (2, 400, -signal.SIGKILL, 500), (0, 900, 0, 1000)],
)
def test_a_client_is_stopped_after_its_warm_up_and_window(tmp_path, forks, calls, status, done):
    source, client, window = (tmp_path / name for name in ("client.c", "client", "window.so"))
    source.write_text(CLIENT)
    client.write_bytes(compile_c(source))
    client.chmod(0o755)
    window.write_bytes(compile_c("-shared", "-fPIC", '-DCALL="getppid"', GUEST / "window.c"))
    env = {"LD_PRELOAD": window, "WINDOW_CALLS": str(calls), "WINDOW_FORKS": str(forks)}
    result = subprocess.run(
        [client, str(forks)], env=env, capture_output=True, start_new_session=True, check=False
    )
    assert (result.returncode, len(result.stdout)) == (status, done)


FAKE_APT = """#!{python}
import pathlib, shutil, sys
here = pathlib.Path(__file__).parent
if sys.argv[1] == "indextargets":
    print((here / "mirrors").read_text(), end="")
elif "install" in sys.argv:
    assert "--download-only" in sys.argv
    shutil.move(here / "tool.deb", pathlib.Path(sys.argv[2]).with_name("archives"))
"""


@pytest.fixture
def apt(tmp_path, monkeypatch):
    """A stand-in for apt-get, which can hand out one package once."""
    control = "Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    for name, text in {
        "tool/DEBIAN/control": control,
        "tool/usr/bin/tool": "content",
        "bin/apt-get": FAKE_APT.format(python=sys.executable),
        "bin/mirrors": "file:/mirror bookworm\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/apt-get").chmod(0o755)
    build = ["dpkg-deb", "--nocheck", "--build", "tool", "bin/tool.deb"]
    subprocess.run(build, cwd=tmp_path, capture_output=True, check=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path / "build"))
    return tmp_path / "bin"


def test_packages_are_downloaded_once(apt):
    for _ in range(2):
        assert (packages.unpacked(["tool"]) / "usr/bin/tool").read_text() == "content"


def test_a_failed_download_leaves_nothing(apt, tmp_path):
    (apt / "tool.deb").unlink()
    with pytest.raises(PibeError, match="apt-get failed"):
        packages.unpacked(["tool"])
    assert list((tmp_path / "build/packages").iterdir()) == []


def test_without_a_mirror_the_remedy_is_named(apt):
    (apt / "mirrors").write_text("")
    with pytest.raises(PibeError, match="run apt-get update"):
        packages.unpacked(["tool"])


def test_unpacked_libraries_go_where_the_guest_looks(tmp_path):
    directory = tmp_path / "usr/lib/x86_64-linux-gnu"
    directory.mkdir(parents=True)
    for options in ("-shared -o libown.so", "-L. -Wl,--no-as-needed -lown -o program"):
        link = ["gcc", "-xc", "-", *options.split()]
        subprocess.run(link, input=b"int main() {}", cwd=directory, check=True)
    found = guest_programs.libraries([directory / "program"], tmp_path)
    assert found["/usr/lib/x86_64-linux-gnu/libown.so"] == directory / "libown.so"


def test_the_general_profile_is_trained_on_no_measured_program():
    assert general.PACKAGES.keys().isdisjoint(
        package for program in PROGRAMS.values() for package in program.packages
    )


def test_the_general_profile_is_whole_and_broad():
    profile = parse_profile(gzip.decompress(PROFILES[GENERAL_PROFILE].read_bytes()), "general")
    files = {edge.caller.partition(":")[0] for edge in profile.counts}
    assert profile.dropped == 0
    assert files >= {
        *("fs/ext4/inode.c", "fs/jbd2/commit.c", "mm/shmem.c", "fs/eventpoll.c"),
        *("net/ipv4/tcp_input.c", "net/ipv6/tcp_ipv6.c", "kernel/futex/waitwake.c"),
    }
