# SPDX-License-Identifier: GPL-2.0
"""The one exception that reaches users."""


class PibeError(Exception):
    """A failure that the user can put right. The message is one line: cause, then remedy."""
