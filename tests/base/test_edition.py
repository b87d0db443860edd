import os
import time

import pytest

from ptxemu.base.edition import edition
from tests.systems import needs_change_times


@pytest.fixture
def package(tmp_path):
    (tmp_path / "inner" / "__pycache__").mkdir(parents=True)
    (tmp_path / "inner" / "table.txt").write_text("1")
    return tmp_path


def later_edition(package):
    return edition(str(package), time.time_ns() + 10**10)


@needs_change_times
def test_any_edit_shows_even_if_it_keeps_the_size_and_the_time(package):
    table = package / "inner" / "table.txt"
    before, status = later_edition(package), table.stat()
    while table.stat().st_ctime_ns == status.st_ctime_ns:
        table.write_text("2")
        os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert later_edition(package) not in (before, None)


def test_bytecode_does_not_count(package):
    before = later_edition(package)
    (package / "inner" / "__pycache__" / "module.pyc").write_text("")
    assert later_edition(package) == before is not None


def test_there_is_none_if_a_file_may_have_changed_since_it_was_imported(package):
    assert edition(str(package), time.time_ns()) is None


def test_there_is_none_without_files(package):
    assert later_edition(package / "in.zip") is None
