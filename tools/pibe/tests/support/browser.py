# SPDX-License-Identifier: GPL-2.0
"""Start headless Chromium, with its background use of the network turned off."""

import os
from contextlib import contextmanager

from selenium import webdriver

from pibe.support.programs import require

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextmanager
def chromium(user_data):
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium", "chromium")
    # Chromium will not start as root with its sandbox on.
    for flag in (*_FLAGS, f"--user-data-dir={user_data}", *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(require("chromedriver", "chromium-driver"))
    with webdriver.Chrome(options, service) as browser:
        yield browser
