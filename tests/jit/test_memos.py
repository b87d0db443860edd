import os
import subprocess
import sys

import pytest

from ptxemu import jit
from ptxemu.base import cache
from ptxemu.isa.special_registers import SPECIAL_REGISTERS
from ptxemu.jit import memos

LAUNCH = """if True:
    import numpy as np, ptxemu
    from ptxemu.jit import functions, memos
    from tests.kernels import fault_of, kernel
    memos.edition = lambda: {edition!r}
    emitted, draft = [], functions._draft
    functions._draft = lambda *arguments, **options: emitted.append(0) or draft(*arguments, **options)
    launch = kernel("mad.wide.u32 %d0, %t, 4, %out; st.global.u32 [%d0], %t;")
    launch(1, 32, [out := np.zeros(32, np.uint32)])
    print(bool(emitted), out.sum(), fault_of(launch, 1, 64, [out]).kind)"""


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(tmp_path))


def emits(edition):
    program = [sys.executable, "-c", LAUNCH.format(edition=edition)]
    emitted, *results = subprocess.run(program, capture_output=True, text=True, check=True).stdout.split()
    assert results == ["496", "out-of-bounds"]
    return emitted == "True"


def test_a_later_process_emits_nothing_until_the_source_changes_or_code_is_lost():
    assert [emits("first"), emits("first"), emits("second")] == [True, False, True]
    entries = sorted(cache.folder().iterdir(), key=os.path.getsize)
    objects = [entry for entry in entries if b"ELF" in entry.read_bytes()[:40]]
    for entry in objects[:1] or entries:
        entry.unlink()
    assert emits("second")


def test_functions_differ_by_what_they_have_captured():
    readers = [SPECIAL_REGISTERS[name].read for name in ("%tid.x", "%tid.y", "%ntid.x", "%tid.w", "%gridid", "%laneid")]
    assert len({jit.describe(read) for read in readers} - {None}) == len(readers)


def test_code_from_outside_the_package_has_no_description():
    class Mine:
        pass

    assert [jit.describe((1, each)) for each in (lambda: 0, Mine, Mine())] == [None] * 3


@pytest.mark.parametrize(("edition", "recalled"), [("any", 7), (None, None)])
def test_nothing_is_remembered_while_the_source_is_changing(monkeypatch, edition, recalled):
    monkeypatch.setattr(memos, "edition", lambda: edition)
    jit.remember("key", 7)
    assert jit.recall("key") == recalled
