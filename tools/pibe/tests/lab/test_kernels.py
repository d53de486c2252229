# SPDX-License-Identifier: GPL-2.0
"""Test which kernels the builder builds and when, with a stand-in for the kernel's make."""

import os
import re
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import pytest

from pibe.install import install
from pibe.lab.building.profiles import PROFILES
from pibe.lab.kernels import llvm_pgo, origin, source
from pibe.lab.kernels.definitions import GENERAL_PROFILE, KERNELS
from pibe.lab.kernels.jobs import Jobs
from pibe.lab.kernels.kbuild import Kbuild, dropped_options
from pibe.lab.kernels.workspace import Workspace
from pibe.support.errors import PibeError
from support import fake_project
from support.fake_project import HARDENED
from support.file_trees import put, snapshot

project = fake_project.project


def test_first_run_builds_everything_and_second_nothing(project):
    assert project.build() == {"baseline", "training", *HARDENED}
    assert project.done[0] == "defended", "the critical chain starts first"
    assert project.build() == set()

    pibe = project.workspace.kernel("pibe")
    assert pibe.image.read_bytes() == pibe.profile.read_bytes() == project.profile
    assert pibe.read_record().summary == "PIBE summary\n  matched   99%"
    assert pibe.read_record().link_seconds is not None
    assert "pibe-optimize PROFILE=" in (pibe.directory / "build.log").read_text()
    assert sorted(path.name for path in pibe.modules.iterdir()) == ["kunit.ko", "pibe_selftest.ko"]
    assert [p.name for p in project.workspace.kernel("baseline").modules.iterdir()] == ["kunit.ko"]


def test_a_kernel_has_its_own_reports_under_the_names_of_the_manual(project):
    project.build("pibe")
    project.build("defended", "baseline")
    for name, reports in {
        "pibe": {"plan", "check"},
        "defended": {"check"},
        "baseline": set(),
    }.items():
        kernel = project.workspace.kernel(name)
        for kind in ("plan", "check"):
            visible = kernel.directory / kind
            assert (
                visible.samefile(getattr(kernel, kind)) if kind in reports else not visible.exists()
            )


def test_paper_needs_only_the_profile(project):
    assert project.build("paper") == {"profile", "training", "paper"}
    assert "CONFIG_PIBE_POLICY_PAPER=y" in project.workspace.kernel("paper").config.read_text()


def test_options_of_pibe_that_nobody_named_get_their_defaults(project):
    project.build("defended")
    assert project.workspace.kernel("defended").has("PIBE_BY_DEFAULT")


def test_llvm_pgo_links_again_with_each_profile_and_without_pibe(project, monkeypatch):
    monkeypatch.setattr(llvm_pgo, "_compile_plugin", lambda directory: directory / "plugin.so")
    kernel, links = project.workspace.kernel("llvm-pgo"), set()
    for count in (1, 2):
        project.profile = f"# pibe-profile 1\n{count}\ta\tb\t1\tdirect\n".encode()
        project.workload = f"workload {count}"
        assert "llvm-pgo" in project.build("llvm-pgo")
        assert "pibe-optimize" not in kernel.log.read_text()
        [samples] = re.findall(r"--lto-sample-profile=(\S+)", kernel.log.read_text())
        assert f" 1: {count} b:{count}\n" in Path(samples).read_text()
        links.add(samples)
    assert len(links) == 2
    assert project.build("llvm-pgo") == set()


@pytest.mark.parametrize(
    ("edited", "redone"),
    [
        ("Documentation/pibe.rst", set()),
        ("selftests/pibe/counts.c", set()),
        ("scripts/pibe/plugin/test/inline.ll", set()),
        ("scripts/pibe/pibe_kbuild/summary.py", {"pibe"}),
        ("scripts/pibe/plugin/Inliner.cpp", {"profile", "training", "pibe"}),
        ("arch/x86/pibe/harden/thunks.S", {"training", *HARDENED}),
        ("selftests/pibe/module/pibe_selftest.c", {"training", *HARDENED}),
        ("scripts/pibe/hooks/6.12/x86.toml", {"baseline", "training", *HARDENED}),
    ],
)
def test_an_edit_rebuilds_what_it_can_change(project, edited, redone):
    project.build()
    project.write(f"overlay/{edited}", "new")
    assert project.build() == redone


def test_the_profile_counts_by_content(project):
    project.build("pibe")
    project.workload = "another workload"
    assert project.build("pibe") == {"training"}
    project.workspace.profile.write_text("another profile")
    assert project.build("pibe") == {"pibe"}


def retrain_after(project, monkeypatch, target):
    """Have another command replace the profile as soon as make has built `target`."""
    real_make = Kbuild.make

    def make(kbuild, *arguments):
        lines = real_make(kbuild, *arguments)
        if target in arguments:
            project.workspace.profile.write_text("third profile")
        return lines

    monkeypatch.setattr(Kbuild, "make", make)


@pytest.mark.parametrize("target", ["olddefconfig", "pibe-optimize"])
def test_a_kernel_whose_profile_changed_during_make_is_not_published(project, monkeypatch, target):
    project.build("pibe")
    project.workspace.profile.write_text("second profile")
    retrain_after(project, monkeypatch, target)
    with pytest.raises(PibeError, match=r"demo\.profile changed while pibe was being built"):
        project.build("pibe")
    pibe = project.workspace.kernel("pibe")
    assert pibe.image.read_bytes() == pibe.profile.read_bytes() == b"first profile"

    assert project.build("pibe") == {"pibe"}
    assert pibe.image.read_bytes() == pibe.profile.read_bytes() == b"third profile"


def test_a_kernel_is_published_with_the_profile_that_it_was_linked_with(project, monkeypatch):
    project.build("profile")
    retrain_after(project, monkeypatch, "modules")
    project.build("pibe")
    pibe = project.workspace.kernel("pibe")
    assert pibe.image.read_bytes() == pibe.profile.read_bytes() == b"first profile"
    assert project.build("pibe") == {"pibe"}


def test_optimizer_flags_count(project, monkeypatch):
    project.build()
    monkeypatch.setenv("PIBE_FLAGS", "-anything")
    assert project.build() == {"pibe"}


def test_a_deleted_image_comes_back(project):
    project.build("baseline")
    project.workspace.kernel("baseline").image.unlink()
    assert project.build("baseline") == {"baseline"}


def test_the_log_keeps_a_link_that_was_not_done_again(project):
    project.build("defended")
    project.write("overlay/selftests/pibe/module/pibe_selftest.c", "new")
    project.write("build/faults", "linked")
    assert project.build("defended") == {"defended"}
    defended = project.workspace.kernel("defended")
    assert defended.read_record().link_seconds is None
    assert "LD      vmlinux.o" in defended.log.read_text()


def test_a_new_tarball_replaces_source_and_objects(project):
    project.build("baseline")
    stale = project.write("build/obj/plain/stale.o", "")
    project.pack("two")
    assert project.build("baseline") == {"baseline"}
    assert (project.workspace.source / "version").read_text() == "two"
    assert not stale.exists()


def build_from(project, linux):
    """Return whether baseline had to be built, and whether the last build's objects were kept."""
    marker = project.write("build/obj/plain/marker.o", "")
    project.workspace = Workspace(project.root / "build", linux and project.root / linux)
    return bool(project.build("baseline")), marker.exists()


def test_later_commands_keep_to_the_same_linux_even_once_it_is_gone(project):
    build_from(project, "linux.tar")
    assert build_from(project, None) == (False, True)
    (project.root / "linux.tar").rename(project.root / "moved.tar")
    assert build_from(project, None) == (False, True)
    with pytest.raises(PibeError, match=r"linux\.tar is missing"):
        build_from(project, "linux.tar")
    assert build_from(project, "moved.tar") == (False, True)
    project.pack("two")
    assert build_from(project, None) == (False, True)


def test_two_trees_share_no_objects(project):
    other = shutil.copytree(project.root / "stock", project.root / "other")
    (other / "version").write_text("two")
    for linux, version in ("stock", "one"), ("other", "two"), ("linux.tar", "one"):
        assert build_from(project, linux) == (True, False)
        assert (project.workspace.source / "version").read_text() == version


def test_an_edit_to_the_tree_costs_only_what_it_changes(project):
    project.write("stock/deleted", "")
    build_from(project, "stock")
    project.write("stock/.git/index", "")
    assert build_from(project, None) == (False, True)

    copy = project.workspace.source
    for name in "Makefile", "version":
        os.utime(copy / name, (1, 1))
    os.utime(project.write("stock/version", "two"), (0, 0))
    (project.root / "stock/deleted").unlink()
    assert build_from(project, None) == (True, True)
    assert (copy / "Makefile").stat().st_mtime == 1 < (copy / "version").stat().st_mtime
    assert (copy / "version").read_text() == "two" and not (copy / "deleted").exists()


def test_a_built_tree_is_cleaned_in_a_copy_that_leads_nowhere_else(tmp_path, monkeypatch):
    tree, copy = tmp_path / "linux", tmp_path / "linux/build/copy"
    makefile = "mrproper:\n\trm -r $(KBUILD_OUTPUT).config include/config\n"
    put(tree, {"Makefile": makefile, ".config": "", "a.o": "", "run.sh": "", "build/old": ""})
    put(tmp_path, {"shared/config/auto.conf": "", "shared/a.h": "a", "output/.config": ""})
    (tree / "run.sh").chmod(0o555)
    for name, target in {"include": "../shared", "near": "run.sh", "loop": tree}.items():
        (tree / name).symlink_to(target)
    monkeypatch.setenv("KBUILD_OUTPUT", f"{tmp_path}/output/")
    copy.mkdir()
    before = snapshot(tmp_path)

    origin.copy(tree, tree / "build", copy)
    assert before.items() <= snapshot(tmp_path).items()
    assert set(snapshot(copy)) == {"Makefile", "run.sh", "near", "include", "include/a.h"}
    assert (copy / "near").is_symlink() and (copy / "run.sh").stat().st_mode & 0o700 == 0o700


@pytest.mark.parametrize("top", [".", "linux-6.12.1", "./any name"])
def test_a_tarball_may_have_any_top(project, top):
    with tarfile.open(project.root / "a:b.tgz", "w:gz") as tar:
        tar.add(project.root / "stock", top)
    build_from(project, "a:b.tgz")
    assert (project.workspace.source / "version").read_text() == "one"


@pytest.mark.parametrize(
    ("linux", "cause"),
    [
        ("bin", "/bin is not a kernel source tree"),
        ("stock/version", "tar failed"),
        ("empty.tar", "does not hold one kernel tree"),
        ("build/linux", "is where the build works"),
    ],
)
def test_a_refused_linux_leaves_the_last_build(project, monkeypatch, linux, cause):
    project.pack("not a tarball\n" * 100)
    build_from(project, "linux.tar")
    tarfile.open(project.root / "empty.tar", "w").close()
    monkeypatch.setattr(source, "install", install)
    with pytest.raises(PibeError, match=cause):
        build_from(project, linux)
    assert (project.root / "build/obj/plain/marker.o").exists()
    assert build_from(project, None) == (False, True)


def test_a_tree_of_the_users_in_the_build_directory_is_not_replaced(project):
    mine = project.write("build/linux/Makefile", "mine")
    with pytest.raises(PibeError, match="a tree of your own"):
        project.build()
    assert mine.read_text() == "mine"


def test_a_dropped_option_stops_the_build(project):
    project.write("build/faults", "drop CONFIG_PIBE_LVI=y")
    with pytest.raises(PibeError, match="Kconfig dropped CONFIG_PIBE_LVI=y from defended"):
        project.build("defended")


def test_dropped_options_compares_values():
    requested = "CONFIG_A=m\nCONFIG_B=y\n# CONFIG_C is not set\nCONFIG_D=n\n"
    config = "CONFIG_A=y\nCONFIG_B=y\nCONFIG_C=y\n"
    assert dropped_options(requested, config) == ["CONFIG_A=m", "CONFIG_C=n"]


def test_a_failure_keeps_the_old_kernel_and_stops_the_other_tree(project):
    project.build()
    old = project.workspace.kernel("baseline").read_record()
    project.write("overlay/Kconfig.pibe", "new")
    project.write("build/faults", "fail plain\nhang thunks")
    with pytest.raises(PibeError, match=r"baseline did not build.*\n.*undefined symbol: planted"):
        project.build()
    assert project.workspace.kernel("baseline").read_record() == old


def test_a_second_builder_waits_only_for_the_same_tree(project):
    project.build("profile")
    with ThreadPoolExecutor() as pool, project.locks().exclusive("thunks.objects"):
        assert project.build("baseline", "profile") == {"baseline"}
        second = pool.submit(project.build, "defended")
        assert wait([second], timeout=1).not_done
        assert not project.done
    assert second.result() == {"defended"}


def test_the_source_does_not_change_under_another_build(project):
    project.build("profile")
    project.uninstalled.append("kernel/pibe/core.c")
    with ThreadPoolExecutor() as pool, project.locks().shared("source"):
        assert project.build("baseline") == {"baseline"}, "it does not use that file"
        second = pool.submit(project.build, "defended")
        assert wait([second], timeout=1).not_done
        assert project.uninstalled
    assert second.result() == {"defended"}
    assert not project.uninstalled


def test_a_failure_ends_the_wait_for_a_lock(project):
    project.write("build/faults", "fail plain")
    with project.locks().exclusive("tracing.objects"), pytest.raises(PibeError, match="baseline"):
        project.build("baseline", "tracing-baseline")


def test_defconfig_takes_the_general_profile_without_training(project):
    assert project.build("defconfig-pibe") == {"defconfig-pibe"}
    assert "CONFIG_STOCK=y" in project.workspace.kernel("defconfig-pibe").config.read_text()
    used = project.workspace.kernel("defconfig-pibe").profile
    assert used.read_bytes() == PROFILES[GENERAL_PROFILE].read_bytes()


@pytest.mark.parametrize("name", ["baseline", "tracing-baseline", "defconfig-baseline"])
def test_a_baseline_has_nothing_of_pibe(project, name):
    project.build(name)
    assert not re.search("PIBE.*=[ym]", project.workspace.kernel(name).config.read_text())
    for edited in ("scripts/pibe/plugin/Inliner.cpp", "arch/x86/pibe/harden/thunks.S"):
        project.write(f"overlay/{edited}", "new")
    assert project.build(name) == set()


def test_both_sides_of_a_comparison_get_the_stock_test_modules(project):
    project.build("tracing-baseline", "tracing")
    for name in ("tracing-baseline", "tracing"):
        assert (project.workspace.kernel(name).modules / "test_klp.ko").exists()


def test_a_kept_profile_spares_its_kernel(project):
    assert project.build("pibe", keep_profiles=True) == {"profile", "training", "pibe"}
    project.write("overlay/scripts/pibe/plugin/Inliner.cpp", "new")
    assert project.build("pibe", keep_profiles=True) == {"pibe"}


def test_a_module_is_never_overwritten_by_its_namesake(project):
    project.write("build/faults", "name pibe_selftest")
    with pytest.raises(PibeError, match=r"two modules called pibe_selftest\.ko"):
        project.build("defended")


def test_an_unknown_kernel_lists_the_known(project):
    with pytest.raises(PibeError, match=", ".join(KERNELS)):
        project.build("fast")


def test_real_makes_share_one_limit(tmp_path):
    job = "echo 1 >>changes; sleep 0.5; echo -1 >>changes"
    (tmp_path / "Makefile").write_text(f"all: a b c d\na b c d:\n\t{job}\n")

    def chain():
        with jobs.slot():
            return jobs.make(["-C", str(tmp_path)], os.environ, print)

    with closing(Jobs(3)) as jobs:
        with ThreadPoolExecutor() as pool:
            chains = [pool.submit(chain) for _ in range(2)]
        assert [chain.result() for chain in chains] == [0, 0]
    assert max(accumulate(map(int, (tmp_path / "changes").read_text().split()))) == 3
