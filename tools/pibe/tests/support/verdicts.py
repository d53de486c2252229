# SPDX-License-Identifier: GPL-2.0
"""Run "pibe verify", and check that its exit status agrees with its verdict."""

import json

import pytest

from pibe import cli

STATUSES = {"protected": 0, "not protected": 1, "cannot tell": 3}


@pytest.fixture
def verify(capsys):
    """verify(ARGUMENT...) gives the verdict, and every fault and doubt as text."""

    def run(*arguments):
        status = cli.main(["verify", "--json", *map(str, arguments)])
        report = json.loads(capsys.readouterr().out)
        assert status == STATUSES[report["verdict"]]
        reasons = [
            f"{fault['place']}: {fault['cause']}" if fault["place"] else fault["cause"]
            for target in report["targets"]
            for fault in target["faults"]
        ]
        reasons += [doubt for target in report["targets"] for doubt in target["doubts"]]
        return report["verdict"], "\n".join(reasons)

    return run
