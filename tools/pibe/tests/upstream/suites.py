# SPDX-License-Identifier: GPL-2.0
"""The upstream suites and their commands. The manual says what is left out, and why."""

import re
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from pibe.lab import guest_programs
from pibe.lab.workloads import workload
from support.guest_scripts import TRACEFS
from upstream.runner import Suite

INSTALL_MODULES = "mkdir -p /lib/modules; cp -r /modules /lib/modules/$(uname -r); depmod"
ENABLE_JIT = "echo 1 >/proc/sys/net/core/bpf_jit_enable"


@dataclass(frozen=True)
class Directory:
    """A directory of tools/testing/selftests."""

    path: str
    commands: list
    """Whatever they name as ./FILE is built, and copied into the guest."""
    also: tuple = ()
    """Further files to build and copy."""
    optimise: str = "-O0"

    def locate(self, command):
        return f"cd /selftests/{self.path}; {command}"


def each(words, form="./{}"):
    return [form.format(word) for word in words.split()]


def from_selftests(name, selftests, *directories, programs=None, **options):
    commands, files = [], {}
    for directory in directories:
        names = {*re.findall(r"\./(\S+)", " ".join(directory.commands)), *directory.also}
        files |= selftests.files(directory.path, sorted(names), directory.optimise)
        commands += map(directory.locate, directory.commands)
    for package, names in (programs or {}).items():
        for program in names.split():
            files |= guest_programs.program(program, package)
    return Suite(name, commands, files, **options)


def x86(selftests, kernel):
    both = """check_initial_reg_state fsgsbase_restore ioperm ldt_gdt mov_ss_trap nx_stack
        ptrace_syscall sigaltstack sigreturn sigtrap_loop single_step_syscall syscall_arg_fault
        syscall_nt test_mremap_vdso test_vsyscall"""
    commands = [
        *each(f"{both} corrupt_xstate_header fsgsbase iopl sysret_rip", "./{}_64"),
        *each(f"{both} entry_from_vm86 test_syscall_vdso unwind_vdso vdso_restorer", "./{}_32"),
    ]
    # QEMU 7.2 reads a user's far return from the stack as the supervisor, which SMAP forbids.
    return from_selftests("x86", selftests, Directory("x86", commands), cpu="max,-smap")


def seccomp(selftests, kernel):
    return from_selftests("seccomp", selftests, Directory("seccomp", ["./seccomp_bpf"]))


def futex(selftests, kernel):
    tests = """requeue requeue_pi requeue_pi_mismatched_ops requeue_pi_signal_restart wait
        wait_private_mapped_file wait_timeout wait_uninitialized_heap wait_wouldblock waitv"""
    options = ["-b", "-b -l", "-b -o", "-l", "-o", "-b -l -t 5000", "-b -o -t 500000"]
    commands = [*each(tests, "./futex_{}"), *(f"./futex_requeue_pi {each}" for each in options)]
    return from_selftests("futex", selftests, Directory("futex/functional", commands), cpus=2)


def mm(selftests, kernel):
    tests = """cow droppable madv_populate map_fixed_noreplace map_populate mdwe_test mkdirty
        mlock2-tests mrelease_test mremap_dontunmap mseal_test pkey_sighandler_tests_64
        soft-dirty uffd-unit-tests"""
    return from_selftests(
        "mm",
        selftests,
        Directory("mm", [*each(tests), "./uffd-stress anon 4 2", "./mremap_test -t 1 -p 1"]),
        Directory("memfd", ["./memfd_test"]),
        Directory("mincore", ["./mincore_selftest"]),
    )


def net(selftests, kernel):
    tests = """bind_timewait bind_wildcard ip_local_port_range psock_fanout psock_tpacket
        reuseaddr_conflict reuseport_addr_any reuseport_bpf reuseport_bpf_cpu reuseport_dualstack
        rxtimestamp sk_bind_sendto_listen sk_connect_zero_addr sk_so_peek_off so_incoming_cpu
        so_netns_cookie socket tcp_fastopen_backup_key tcp_inq"""
    return from_selftests(
        "net",
        selftests,
        Directory("net", each(tests, "unshare -n sh -c 'ifconfig lo up; ./{} '")),
        Directory("net/af_unix", each("msg_oob scm_pidfd scm_rights unix_connect")),
        programs={"iproute2": "ip"},
    )


def processes(selftests, kernel):
    pidfd = "fdinfo_test getfd_test open_test setns_test wait"
    proc = """fd-001-lookup fd-002-posix-eq fd-003-kthread proc-empty-vm proc-loadavg-001
        proc-pid-vm proc-self-map-files-001 proc-self-syscall proc-self-wchan proc-subset-pid
        self setns-dcache setns-sysvipc thread-self"""
    execveat = ("Makefile", "execveat.denatured", "execveat.symlink", "script", "subdir")
    return from_selftests(
        "processes",
        selftests,
        Directory("clone3", each("clone3 clone3_clear_sighand clone3_set_tid")),
        Directory("exec", each("execveat non-regular null-argv recursion-depth"), execveat),
        Directory("kcmp", ["./kcmp_test"]),
        Directory("pidfd", each(pidfd, "./pidfd_{}")),
        Directory("proc", each(proc)),
        Directory("ptrace", each("get_set_sud get_syscall_info peeksiginfo")),
        Directory("sigaltstack", ["./sas"]),
        Directory("syscall_user_dispatch", ["./sud_test"]),
        programs={"bash": "bash"},
    )


def calls(selftests, kernel):
    rseq = ["./basic_test", "./basic_percpu_ops_test"]
    vdso = "abi clock_getres correctness getcpu gettimeofday"
    splice = ("default_file_splice_read",)
    return from_selftests(
        "calls",
        selftests,
        Directory("breakpoints", ["./breakpoint_test"]),
        Directory("core", each("close_range_test unshare_test")),
        Directory("filesystems/epoll", ["./epoll_wakeup_test"]),
        Directory("ipc", ["./msgque"]),
        Directory("membarrier", each("single multi", "./membarrier_test_{}_thread")),
        Directory("perf_events", each("remove_on_exec sigtrap_threads watermark_signal")),
        Directory("rseq", rseq, ("librseq.so",), "-O1"),
        Directory("splice", ["./default_file_splice_read.sh"], splice),
        Directory("timens", each("clock_nanosleep exec futex procfs timens timer timerfd")),
        Directory("timers", each("nanosleep posix_timers")),
        Directory("vDSO", each(vdso, "./vdso_test_{}")),
        cpus=2,
    )


def from_ftracetest(name, selftests, groups):
    """`groups` maps directories of test.d to the names of tests in them."""
    # ftracetest's own -v would print hundreds of kilobytes.
    explain = "! tail -n 15 logs/latest/*-log.* | cut -c-200"
    commands = [
        f"./ftracetest --ktap test.d/{group}/{test}.tc || {explain}"
        for group, tests in groups.items()
        for test in tests.split()
    ]
    directory = Directory("ftrace", commands, ("test.d",))
    setup = f"{INSTALL_MODULES}; mount -t tracefs tracefs {TRACEFS}"
    return from_selftests(name, selftests, directory, setup=setup)


def ftrace(selftests, kernel):
    groups = {
        "event": "event-enable",
        "ftrace": """fgraph-filter fgraph-filter-stack fgraph-retval func-filter-stacktrace
            func_mod_trace""",
    }
    return from_ftracetest("ftrace", selftests, groups)


def kprobes(selftests, kernel):
    groups = {
        "dynevent": "fprobe_entry_arg",
        "kprobe": """kprobe_args kprobe_args_user kprobe_args_vfs kprobe_module kprobe_opt_types
            kretprobe_args""",
    }
    return from_ftracetest("kprobes", selftests, groups)


def ftracetest(selftests, kernel):
    """Every test of ftracetest that attaches to functions."""
    groups = {
        group: " ".join(path.stem for path in selftests.glob(f"ftrace/test.d/{group}/*.tc"))
        for group in ("direct", "dynevent", "ftrace", "kprobe")
    }
    return from_ftracetest("ftracetest", selftests, groups)


def livepatch(selftests, kernel):
    tests = "callbacks ftrace livepatch shadow-vars state syscall sysfs"
    also = ("functions.sh", "test_klp-call_getpid")
    return from_selftests(
        "livepatch",
        selftests,
        Directory("livepatch", each(tests, "./test-{}.sh"), also),
        # The scripts compare these programs' messages with what they expect.
        programs={
            "bash": "bash",
            "coreutils": "date stat",
            "kmod": "insmod modinfo rmmod",
            "libc-bin": "getconf",
            "procps": "sysctl",
        },
        setup="ln -s /modules /selftests/livepatch/test_modules; export KDIR=/",
    )


def kunit(selftests, kernel):
    modules = sorted(path.stem for path in kernel.modules.glob("*.ko") if _has_kunit_suite(path))
    # PIBE's own suites have no counterpart on the baseline, and KUnit's own oops any kernel that
    # filters out slow cases.
    commands = [f"modprobe {name}" for name in modules if not name.startswith(("pibe", "kunit-"))]
    load = "modprobe kunit enable=1 filter='speed>slow' filter_action=skip"
    return Suite("kunit", commands, setup=f"{INSTALL_MODULES}; {load}")


def _has_kunit_suite(module):
    with module.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".kunit_test_suites")
        return bool(section and section.data_size)


def modules(selftests, kernel):
    commands = ["modprobe test_static_keys", "modprobe test_bpf"]
    return Suite("modules", commands, setup=f"{INSTALL_MODULES}; {ENABLE_JIT}")


def stress(selftests, kernel):
    stressors = """access affinity aiol chmod clock clone context dentry dir dup epoll eventfd
        exit-group fallocate fault fcntl fifo flock fork fstat futex get getdent getrandom hdd
        hrtimers inotify kill link lockf madvise memfd mincore mlock mmap mprotect mq mremap msg
        open pidfd pipe poll pthread ptrace pty rename schedpolicy seal seccomp sem-sysv sendfile
        shm sigfd sigfpe sigsegv sock sockpair splice switch timerfd udp unshare userfaultfd
        usersyscall vfork vm-rw wait xattr zero"""
    form = "stress-ng --verify --metrics-brief --temp-path /tmp --timeout 1 --{} 2"
    files = guest_programs.program("stress-ng", "stress-ng")
    return Suite("stress", each(stressors, form), files, cpus=2)


def stacks(selftests, kernel):
    """The benchmarks under the stack tracer: their paths are the ones that PIBE inlined."""
    commands = [
        f"echo 0 >stack_max_size; (cd /; {workload.driver_command([name], 100)}) && cat stack_trace"
        for name in ("lmbench", "general", "held-out")
    ]
    setup = "cd /sys/kernel/debug/tracing; echo 1 >/proc/sys/kernel/stack_tracer_enabled"
    return Suite("stacks", commands, workload.guest_programs(), setup)


SUITES = [
    *(x86, seccomp, futex, mm, net, processes, calls, ftrace, kprobes, livepatch),
    *(kunit, modules, stress, stacks),
]
FLEET_SUITES = [ftracetest, livepatch]
