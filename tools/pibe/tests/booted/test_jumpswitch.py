# SPDX-License-Identifier: GPL-2.0
"""Test kernels that learn their switches while they run, instead of from a profile."""

import re
from functools import cache
from pathlib import Path

import pytest

from pibe.lab import guest_programs
from pibe.lab.bench import semantic
from pibe.lab.bench.counting import count
from pibe.lab.bench.figures import compare
from pibe.lab.workloads import workload
from pibe.support.programs import require
from pibe_kbuild.fit import check_fit
from pibe_kbuild.profile import parse_profile
from support import ktap
from support.jumpswitch import HELPERS, JUMPSWITCH, SELFTEST, TIMEOUT
from support.selftests import LIVE_SWITCHES, LIVE_TEXT, MACHINES, PIBE, as_text, parse_status

pytestmark = pytest.mark.jumpswitch


def sites(text):
    """Return each function's sites, as (kind, state, names of the targets' functions)."""
    found = {}
    for line in text.splitlines():
        place, kind, state, *targets = line.split("\t")
        names = {target.partition("+")[0] for target in targets}
        found.setdefault(re.match(r"\w+", place)[0], []).append((kind, state, names))
    return found


def targets_of(text, function, kind):
    return set().union(*(names for k, _, names in sites(text)[function] if k == kind))


def work_of(status):
    numbers = re.findall(r"\d+", parse_status(status)["jumpswitch-work"])
    return dict(zip(("epochs", "patches", "put off", "ns"), map(int, numbers), strict=True))


def assert_selftests_passed(files):
    for log in ("switches", "without-module", "with-module"):
        ktap.assert_passed(files[log])


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        *(("jumpswitch", machine) for machine in MACHINES),
        ("pibe-jumpswitch", "no-thunk"),
        ("gcc", "srso"),
        ("tracing-jumpswitch", "no-thunk"),
    ],
)
def test_learned_switches_are_guarded_and_every_miss_is_thunked(run, name, machine):
    cpu, cmdline, _ = MACHINES[machine]
    script = f"{HELPERS}for_epochs 2 'eval $COPY; ls -lR /sys/kernel >/dev/null'"
    result = run(
        name, script + LIVE_SWITCHES + LIVE_TEXT, cpu=cpu, cmdline=cmdline, timeout=TIMEOUT
    )
    files = as_text(result.files)
    assert int(parse_status(files["status.txt"])["jumpswitch-learned"].split()[0]) > 20
    assert_selftests_passed(files)


@pytest.mark.parametrize("name", ["jumpswitch", "gcc"])
def test_kunit(run, name):
    script = """
    insmod /modules/kunit.ko enable=1
    for jit in /proc/sys/net/core/bpf_jit_enabl[e]; do [ ! -e $jit ] || echo 1 >$jit; done
    dmesg -c >/dev/null
    insmod /modules/pibe_jumpswitch_kunit.ko
    rmmod pibe_jumpswitch_kunit
    dmesg
    """
    ktap.assert_passed(run(name, script, timeout=TIMEOUT).output)


@pytest.mark.parametrize(
    ("machine", "options", "verdict"),
    [("no-thunk", "", "ok"), ("call-depth", "", "ok"), ("no-thunk", "pibe=off", "not ok")],
)
def test_a_bpf_trampoline_calls_through_a_thunk(boot, machine, options, verdict):
    cpu, cmdline, _ = MACHINES[machine]
    script = "insmod /modules/kunit.ko enable=1; dmesg -c >/dev/null"
    script += "; insmod /modules/pibe_bpf_kunit.ko; dmesg"
    log = boot("gcc", script, cpu=cpu, cmdline=f"{cmdline} {options}").check().output
    assert ("a_trampoline_calls_through_a_thunk", verdict) in ktap.verdicts(log)


@pytest.fixture(scope="module")
def session(run):
    """Drive the learner through debugfs as a user would, and return what it showed at each step."""
    script = f"""{HELPERS}
    save() {{ cat {JUMPSWITCH}/sites >/tmp/sites; cp {PIBE}/status /out/$1.status
              grep -E '^(read_zero|vfs_read|call_|wide_1|debugfs_attr)' /tmp/sites >/out/$1; }}
    for_epochs 2 '$COPY'
    save learned
    grep -c . /tmp/sites >/out/all; grep -cE '[0-9a-f]{{8}}' /tmp/sites >/out/addresses || true
    cp {JUMPSWITCH}/profile /out/profile

    echo 1 >{JUMPSWITCH}/freeze
    echo 1 >{JUMPSWITCH}/relearn
    $COPY; sleep 2
    save frozen
    echo 0 >{JUMPSWITCH}/freeze

    insmod module/pibe_selftest.ko
    for_epochs 3 'for _ in $(seq 50); do echo 100 >{SELFTEST}/run_pairs; done
                  echo 1 >{SELFTEST}/run_wide; echo 20 >{SELFTEST}/run_nmis'
    save module
    rmmod pibe_selftest
    cat {JUMPSWITCH}/sites | grep -cE 'run_pairs|call_wide|wide_[0-9]|[[]' >/out/left || true
    """
    return as_text(run("jumpswitch", script, timeout=TIMEOUT).files)


def test_sites_are_shown_by_name(session):
    assert targets_of(session["learned"], "read_zero", "return") == {"vfs_read"}
    assert "read_zero" in targets_of(session["learned"], "vfs_read", "call")
    assert int(session["all"]) > 10000
    assert int(session["addresses"]) == 0


def test_a_frozen_kernel_learns_nothing(session):
    status = parse_status(session["frozen.status"])
    assert status["jumpswitch"] == "frozen"
    assert status["jumpswitch-learned"].startswith("0 switches, 0 arms")
    assert {state for _, state, _ in sites(session["frozen"])["read_zero"]} == {"thunk"}


def test_a_module_is_learned_and_forgotten(session):
    assert "indirect_target" in targets_of(session["module"], "call_pair", "call")
    # This call has 300 targets, more than one switch can hold.
    assert 200 < len(targets_of(session["module"], "call_wide", "call")) <= 256
    assert int(session["left"]) == 0


def test_a_branch_at_the_very_end_of_a_module_is_forgotten(run):
    script = f"""{HELPERS}
    insmod /modules/pibe_page_end.ko
    for_epochs 2 'for _ in $(seq 300); do echo >/sys/module/pibe_page_end/parameters/run; done'
    echo 1 >{JUMPSWITCH}/freeze
    grep -w return_at_page_end /proc/kallsyms >/out/symbol
    grep ^return_at_page_end {JUMPSWITCH}/sites >/out/site
    rmmod pibe_page_end
    grep -cwE 'inline|outline' {JUMPSWITCH}/sites >/out/switched
    cp {PIBE}/status /out/status
    """
    files = as_text(run("gcc", script).files)
    offset = re.match(r"\w+\+(\w+).*\treturn\tinline\t", files["site"])[1]
    assert (int(files["symbol"].split()[0], 16) + int(offset, 16) + 5) % 4096 == 0
    learned = parse_status(files["status"])["jumpswitch-learned"]
    assert int(learned.split()[0]) == int(files["switched"])


def test_what_was_learned_is_a_profile(session, workspace):
    profile = parse_profile(session["profile"].encode(), "profile")
    check_fit(profile, workspace.source)
    assert set(profile.sources) == {"jumpswitch"}
    assert ("vfs_read", "read_zero", "0", "indirect") in profile.counts


def test_a_kprobe_pins_its_site(run):
    script = f"""{HELPERS}
    for_epochs 2 '$COPY'
    site=$(grep -m1 '^read_zero.*return.*line' {JUMPSWITCH}/sites | cut -f1)
    mount -t tracefs tracefs /sys/kernel/tracing
    echo "p:probe $site" >/sys/kernel/tracing/kprobe_events
    echo 1 >/sys/kernel/tracing/events/kprobes/enable
    echo 1 >{JUMPSWITCH}/relearn
    $COPY
    cat /sys/kernel/tracing/kprobe_profile
    for_epochs 2 '$COPY'
    echo 0 >/sys/kernel/tracing/events/kprobes/enable
    echo >/sys/kernel/tracing/kprobe_events
    $COPY
    grep -F "$site" {JUMPSWITCH}/sites | head -1
    """
    hits, site = run("gcc", script, timeout=TIMEOUT).output.splitlines()
    assert hits.split()[:2] == ["probe", "3000"]
    assert site.split("\t")[1:] == ["return", "pinned"]


def test_a_call_is_switched_to_a_bpf_program_until_that_goes(run):
    script = f"""{HELPERS}
    arms() {{ grep -cF '[bpf]' {JUMPSWITCH}/sites || true; }}
    echo 1 >/proc/sys/net/core/bpf_jit_enable
    filtered 3 >/dev/null &
    until [ "$(arms)" -gt 0 ]; do kill -0 $!; done
    wait
    for _ in 1 2 3 4 5; do [ "$(arms)" = 0 ] || sleep 1; done
    arms
    """
    result = run("tracing-jumpswitch", script, files=semantic.guest_programs(), timeout=TIMEOUT)
    assert result.output == "0\n"


def test_a_filter_takes_only_the_thunk_of_its_return(kernel):
    assert semantic.thunks_per_filter(kernel("tracing-jumpswitch")) == pytest.approx(1, abs=0.05)


def test_kcfi_still_traps_at_a_switched_site(boot):
    script = f"""{HELPERS}
    insmod /modules/pibe_selftest.ko
    for_epochs 2 'echo 1 >{SELFTEST}/run_wide'
    grep ^call_wide {JUMPSWITCH}/sites
    sh -c 'echo 1 >{SELFTEST}/run_mistyped' 2>/dev/null && echo survived
    """
    result = boot("tracing-jumpswitch", script, timeout=TIMEOUT)
    assert "survived" not in result.output
    assert re.search(r"^call_wide\S*\tcall\toutline\t", result.output, re.MULTILINE)
    assert re.match(r"CFI failure at call_wide.*target: mistyped_target", result.splats[0])


def test_a_crash_reaches_kdump(boot, kernel):
    """The last steps of kexec return from C functions without per-CPU data."""
    script = f"""{HELPERS}
    if ! grep -q second_kernel /proc/cmdline; then
        for_epochs 1 '$COPY'
        cd /
        ls -d init script bin bin/busybox | cpio -o -H newc >/tmp/initramfs
        kexec -s -p bzImage --initrd=/tmp/initramfs --reuse-cmdline \\
            --append='second_kernel nr_cpus=1 reset_devices'
        echo c >/proc/sysrq-trigger
    fi
    """
    kexec = Path(require("/usr/sbin/kexec", "kexec-tools"))
    files = {"bzImage": kernel("gcc").image, "bin/kexec": kexec} | guest_programs.libraries([kexec])
    options = {"cmdline": "crashkernel=256M", "memory": 1024, "timeout": TIMEOUT}
    result = boot("gcc", script, files=files, **options)
    assert result.status == 0
    assert result.splats == ["Kernel panic - not syncing: sysrq triggered crash"]
    assert result.console.count("Linux version ") == 2


def test_nothing_waits_for_a_cpu_that_a_real_time_task_holds(run):
    script = f"""{HELPERS}
    echo -1 >/proc/sys/kernel/sched_rt_runtime_us
    echo 0 >/sys/kernel/debug/sched/fair_server/cpu1/runtime
    taskset -p 1 $$ >/dev/null
    for_epochs 2 '$COPY'
    /bin/chrt -f 50 taskset 2 sh -c 'while :; do :; done' &
    for _ in 1 2 3; do
        echo 1 >{JUMPSWITCH}/relearn
        for_epochs 1 '$COPY'
    done
    echo 1 >{JUMPSWITCH}/freeze
    sleep 3
    cat /proc/[0-9]*/stack >/out/stacks 2>/dev/null || true
    kill $!
    """
    chrt = guest_programs.program("chrt", "util-linux")
    result = run("gcc", script, files=chrt, cpus=2, timeout=TIMEOUT)
    stacks = result.files["stacks"].decode()
    assert "worker_thread" in stacks
    assert not re.search(r"process_one_work|process_scheduled_works", stacks)


def test_a_profile_is_learned_beyond(kernel, residual):
    learning = residual("pibe-jumpswitch", "held-out", workload.learning_script(["held-out"]))
    assert learning < residual("pibe", "held-out") / 2


def test_ten_thousand_repatches_under_stress(run):
    stressors = "--switch 1 --fork 1 --pipe 1 --sock 1 --mmap 1 --timer 1 --timer-freq 500 --open 1"
    script = f"""{HELPERS}
    echo 200 >/sys/module/pibe/parameters/epoch_ms
    (cd /tmp; stress-ng --verify -q {stressors}) &
    stress=$!
    (until [ -e /tmp/stop ]; do
        insmod module/pibe_selftest.ko
        for_epochs 1 'echo 300 >{SELFTEST}/run_pairs; echo 5 >{SELFTEST}/run_nmis'
        rmmod pibe_selftest
        echo >>/out/loads
    done) &
    modules=$!
    until [ "$(patches)" -ge 10000 ] && [ "$(wc -l </out/loads)" -ge 3 ]; do
        echo 1 >{JUMPSWITCH}/relearn
        for_epochs 2 'sleep 0.2'
    done
    touch /tmp/stop; wait $modules
    kill -INT $stress; wait $stress
    cat /proc/lockdep_stats >/out/lockdep
    {LIVE_SWITCHES}{LIVE_TEXT}
    """
    files = guest_programs.program("stress-ng", "stress-ng") | {"out/loads": b""}
    options = {"cpus": 2, "memory": 1024, "timeout": TIMEOUT}
    files = as_text(run("gcc", script, files=files, **options).files)
    print(files["status.txt"], len(files["loads"]), "module loads")
    assert work_of(files["status.txt"])["patches"] >= 10000
    assert re.search(r"debug_locks:\s+1", files["lockdep"])
    assert_selftests_passed(files)


@pytest.fixture(scope="module")
def residual(kernel):
    """residual(NAME, SUITE, PREPARE) measures the residual, and fails if a bare branch ran."""
    baseline = cache(lambda suite: count(kernel("baseline"), [suite], divisor=4)[suite])

    def measure(name, suite, prepare=""):
        counted = count(kernel(name), [suite], prepare=prepare, divisor=4)[suite]
        figures = compare(counted, baseline(suite))
        print(f"{name}, {suite}: residual {figures.residual:.1%}, {figures.instructions:.2f}x")
        assert figures.bare == figures.unfenced == 0
        return figures.residual

    return measure


def test_the_residual_after_learning(residual):
    learn = workload.learning_script(["lmbench"])
    assert residual("jumpswitch", "lmbench", learn) <= 0.10


def test_it_recovers_within_five_epochs(residual):
    """Each epoch lasts one pass of the new workload. Learning is frozen for the measurement."""
    prepare = f"""
    {workload.learning_script(["lmbench"], 10)}
    echo 1 >{JUMPSWITCH}/freeze
    start=$(date +%s); {workload.driver_command(["held-out"], 2)} >/dev/null
    seconds=$(($(date +%s) - start))
    echo ${{seconds}}000 >/sys/module/pibe/parameters/epoch_ms
    sleep 2
    echo 0 >{JUMPSWITCH}/freeze
    (sleep $((5 * seconds)).9; echo 1 >{JUMPSWITCH}/freeze) &
    while [ "$(cat {JUMPSWITCH}/freeze)" = 0 ]; do
        {workload.driver_command(["held-out"], 2)} >/dev/null
    done
    """
    assert residual("jumpswitch", "held-out", prepare) <= 0.10


def test_a_stable_learner_is_nearly_idle(kernel):
    """The guest's clock counts instructions, so the host's speed cannot change the result."""
    script = f"""{HELPERS}
    for_epochs 6 '$COPY; sleep 0.3'
    cp {PIBE}/status /out/before
    for_epochs 10 '$COPY; sleep 0.3'
    cp {PIBE}/status /out/after
    """
    files = as_text(workload.run_workload(kernel("tracing-jumpswitch"), script).files)
    before, after = work_of(files["before"]), work_of(files["after"])
    share = (after["ns"] - before["ns"]) / (after["epochs"] - before["epochs"]) / 1e9
    print(f"the worker takes {share:.4%} of a CPU")
    assert parse_status(files["after"])["jumpswitch"] == "stable"
    assert 0 < share < 0.001
