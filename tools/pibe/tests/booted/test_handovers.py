# SPDX-License-Identifier: GPL-2.0
"""Test firmware calls, suspend, hibernation and kexec on a hardened kernel.

Each hands the CPU to code that runs where the thunks are out of reach. Each must still work, and
leave the defences on.
"""

import re
import shutil
from pathlib import Path

import pytest
from iced_x86 import Decoder, FlowControl, Mnemonic

from pibe.image.binary import Binary
from pibe.lab import guest_programs
from pibe.support.programs import require
from support import ktap
from support.selftests import PIBE, parse_status

pytestmark = pytest.mark.defconfig


DEFENCES = f"""
cat {PIBE}/status >/out/status
cat /sys/devices/system/cpu/online >/out/online
/selftests/live_text_test >/out/live-text 2>&1 || true
"""


@pytest.fixture(scope="module")
def survives(run):
    """survives(SCRIPT, ...) runs SCRIPT on two CPUs, then checks the defences in the live text."""

    def check(script, **options):
        result = run("defconfig-pibe", script + DEFENCES, cpus=2, timeout=900, **options)
        status = parse_status(result.files["status"].decode())
        assert [status[key] for key in ("retpoline", "return-retpoline", "lvi")] == ["on"] * 3
        assert status["return-switches"].startswith("on ")
        assert result.files["online"] == b"0-1\n"
        ktap.assert_passed(result.files["live-text"].decode())
        return result

    return check


OVMF = Path("/usr/share/OVMF")
# By word size: Debian's package, the firmware, and its empty store of variables.
FIRMWARE = {
    32: ("ovmf-ia32", "OVMF32_CODE_4M.secboot.fd", "OVMF32_VARS_4M.fd"),
    64: ("ovmf", "OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd"),
}


@pytest.mark.parametrize("bits", FIRMWARE)
def test_efi_variables(survives, tmp_path, bits):
    package, code, empty_store = FIRMWARE[bits]
    assert (OVMF / code).is_file(), f"install the package {package}"
    store = Path(shutil.copy(OVMF / empty_store, tmp_path))
    # A variable starts with its attributes: non-volatile, and there at boot and at run time.
    value = b"\7\0\0\0" + b"written through a thunk"
    script = """
    efivars=/sys/firmware/efi/efivars
    variable=$efivars/Pibe-0a5c3d52-6f0e-4c57-9a41-7d2b8e1f6c90
    cat /sys/firmware/efi/fw_platform_size >/out/bits
    insmod /modules/efivarfs.ko
    mount -t efivarfs efivarfs $efivars
    dd if=/value of=$variable
    umount $efivars
    mount -t efivarfs efivarfs $efivars
    cat $variable >/out/value
    """
    qemu_args = [
        # The 32-bit firmware keeps its variables in system management mode.
        *("-machine", "q35,smm=on"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={OVMF / code}"),
        *("-drive", f"if=pflash,format=raw,file={store}"),
    ]
    result = survives(script, files={"value": value}, qemu_args=qemu_args)
    assert int(result.files["bits"]) == bits
    assert result.files["value"] == value
    assert value[4:] in store.read_bytes()


def way_back_from_32_bit_firmware(binary):
    """Return the EFI trampoline's instructions up to its first return.

    The trampoline is in .rodata, where no other check looks.
    """
    (trampoline,) = binary.symbols["__efi64_thunk_ret_tramp"]
    code = list(Decoder(64, binary.read(trampoline.address, trampoline.size)))
    end = next(i for i, insn in enumerate(code) if insn.flow_control == FlowControl.RETURN)
    return code[: end + 1]


def test_32_bit_firmware_comes_back_to_a_return_in_checked_text(kernel):
    binary = Binary(kernel("defconfig-pibe").vmlinux)
    *_, push, leave = way_back_from_32_bit_firmware(binary)
    assert (push.mnemonic, leave.mnemonic) == (Mnemonic.PUSH, Mnemonic.RETF)
    target = push.immediate(0)
    assert target in binary.between("_stext", "_etext")
    jump = Decoder(64, binary.read(target, 16), ip=target).decode()
    assert jump.near_branch_target == binary.address_of("__x86_return_thunk")


def test_32_bit_firmware_comes_back_to_a_bare_return_in_stock_linux(kernel):
    binary = Binary(kernel("defconfig-baseline").vmlinux)
    assert way_back_from_32_bit_firmware(binary)[-1].mnemonic == Mnemonic.RET


def test_suspend_to_ram(survives):
    # The alarm must not ring before even a slow guest is asleep.
    script = """
    echo deep >/sys/power/mem_sleep
    echo +30 >/sys/class/rtc/rtc0/wakealarm
    echo mem >/sys/power/state
    """
    assert "Low-level resume complete" in survives(script).console


def test_hibernation(survives, tmp_path):
    disk = tmp_path / "swap"
    with disk.open("wb") as file:
        file.truncate(512 << 20)
    # This mode writes the image and at once restores it, as a later boot would.
    script = """
    mkswap /dev/vda
    swapon /dev/vda
    echo /dev/vda >/sys/power/resume
    echo test_resume >/sys/power/disk
    echo 1 >/sys/power/pm_debug_messages
    echo disk >/sys/power/state
    dmesg >/out/log
    """
    result = survives(script, qemu_args=["-drive", f"if=virtio,format=raw,file={disk}"])
    assert b"Hibernation image restored successfully" in result.files["log"]


def test_kexec(survives, kernel):
    script = """
    if ! grep -q second_kernel /proc/cmdline; then
        cd /
        find init script bin selftests | cpio -o -H newc >/tmp/initramfs
        kexec -l bzImage --initrd=/tmp/initramfs --reuse-cmdline --append=second_kernel
        kexec -e
    fi
    """
    kexec = Path(require("/usr/sbin/kexec", "kexec-tools"))
    files = {"bzImage": kernel("defconfig-pibe").image, "bin/kexec": kexec}
    result = survives(script, files=files | guest_programs.libraries([kexec]))
    assert len(re.findall(r"\] Linux version ", result.console)) == 2
