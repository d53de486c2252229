# SPDX-License-Identifier: GPL-2.0
"""Helpers and fixtures that the tests share. Code that two test files need belongs here.

A test file takes a fixture from one of these modules by naming it, as in
`project = fake_project.project`. The fixtures that build and boot kernels are in conftest.py.
"""
