import platform
import sys

import pytest

# Whole programs take Linux on x86-64.
collect_ignore_glob = [] if (sys.platform, platform.machine()) == ("linux", "x86_64") else ["*"]


@pytest.fixture
def never_quiet(monkeypatch):
    """However busy this computer is, nothing runs unasked."""
    monkeypatch.setattr("ptxemu.host.core.scheduler._QUIET_SECONDS", 1000)
