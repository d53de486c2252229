# SPDX-License-Identifier: GPL-2.0
"""A wheel carries the same overlay as the repository."""

import subprocess
import sys
from pathlib import Path

from pibe.installer import layout

REPOSITORY = Path(__file__).parents[3]


def test_wheel_carries_the_overlay(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    [wheel] = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site]
    subprocess.run([*pip, wheel], check=True)

    overlay = site / "pibe/overlay"
    assert layout.overlay_files(overlay) == layout.overlay_files(REPOSITORY)
    assert layout.overlay_files(layout.OVERLAY) == layout.overlay_files(REPOSITORY)
    assert "scripts/pibe/pibe_kbuild/profile.py" in layout.overlay_files(overlay)
    assert list(overlay.glob("scripts/pibe/patches/6.12/*.patch"))
    subprocess.run([sys.executable, "-S", "-m", "pibe", "--help"], cwd=site, check=True)
