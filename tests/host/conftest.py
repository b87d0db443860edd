import pytest

from tests.systems import needs_whole_programs, require


class _ModuleOfPrograms(pytest.Module):
    def collect(self):
        """On other systems it cannot even be imported."""
        require(needs_whole_programs)
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return _ModuleOfPrograms.from_parent(parent, path=module_path)


@pytest.fixture
def never_quiet(monkeypatch):
    """However busy this computer is, nothing runs unasked."""
    monkeypatch.setattr("ptxemu.host.core.scheduler._QUIET_SECONDS", 1000)
