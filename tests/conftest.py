import signal
import zlib

import pytest
from hypothesis import HealthCheck, settings

from ptxemu.runtime.device import Device, using

# Seeded, so that a failure repeats. No deadline, since the first example of a form compiles it.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="Run a fixed sample: about one test in N.")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % config.getoption("one_in") == 0]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty folder, made the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def new_device():
    """Modules that are loaded meanwhile get the addresses that they would in a new process."""
    with using(Device()) as device:
        yield device


# A shell's background jobs ignore Ctrl-C, and so would the launches that tests interrupt, here and in child processes.
signal.signal(signal.SIGINT, signal.default_int_handler)
