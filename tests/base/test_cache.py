import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ptxemu.base import cache, limits
from tests.systems import needs_modes

STORE = """if True:
    import ctypes
    from ptxemu import jit
    code = jit.draft(lambda cell: jit.store(cell, jit.constant(42, jit.U64)), [jit.POINTER]).compile()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)(ctypes.byref(cell := ctypes.c_uint64()))
    print(cell.value)"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compile_in_a_new_process(_=None):
    return subprocess.run([sys.executable, "-c", STORE], capture_output=True, text=True, check=True).stdout


def test_an_entry_is_built_once(folder):
    assert cache.cached("recipe", lambda: b"first") == b"first"
    assert cache.cached("recipe", lambda: b"second") == b"first"


@needs_modes
def test_an_entry_is_private(folder):
    cache.store("recipe", b"first")
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"X"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.store("recipe", b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("recipe", lambda: b"second") == b"second"
    assert cache.lookup("recipe") == b"second"


def test_an_entry_under_another_name_is_refused(folder):
    cache.store("one", b"1")
    (first,) = folder.iterdir()
    cache.store("two", b"2")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert cache.lookup("two") is None


@needs_modes
def test_an_entry_that_others_could_have_written_is_refused(folder):
    cache.store("recipe", b"first")
    next(folder.iterdir()).chmod(0o666)
    assert cache.lookup("recipe") is None


def test_the_cache_keeps_to_its_size_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CACHE_BYTES", 16_000)
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(50_000))
    os.utime(folder / "notes.txt", (0, 0))
    for number in range(100):
        cache.store(str(number), bytes(1000))
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) - 50_000 <= 16_000
    assert cache.lookup("0") is None


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file is in the way")
    assert cache.cached("recipe", lambda: b"built") == b"built"


def test_processes_share_a_cache_and_survive_its_corruption(folder):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(compile_in_a_new_process, range(3))) == ["42\n"] * 3
    assert any(folder.iterdir())
    for entry in folder.iterdir():
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 0x40
        entry.write_bytes(data)
    assert compile_in_a_new_process() == "42\n"
