# SPDX-License-Identifier: GPL-2.0
"""pibe bench --tracing: count what it costs that tracers and live patches see every call."""
