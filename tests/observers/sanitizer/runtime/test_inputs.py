"""The reads of an array are forgotten only if nothing can write it."""

import numpy as np
import pytest

import ptxemu
from ptxemu.observers.sanitizer.runtime import shadows
from tests.kernels import kernel

# Block 0 reads `data`, and then block 1 makes a write that races with that, if `?` points into `data`.
_READ_THEN_WRITE = """
.local .b32 kept; mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 0; mad.wide.u32 %d1, %t, 4, %data;
@%p1 st.global.u32 [%out], 1;
mov.u32 %r2, 0; @%p1 ld.global.u32 %r2, [%d1]; st.local.u32 [kept], %r2;
?
@!%p1 st.global.u32 [%d2], 5;
"""


@pytest.fixture
def records(monkeypatch):
    """Each launch's history counts as large from its first entry on. Gives what is then known to be written."""
    monkeypatch.setattr(shadows, "_LARGE_HISTORY", 0)
    found, slots_written = [], shadows.inputs.slots_written
    monkeypatch.setattr(shadows.inputs, "slots_written", lambda each: found.append(slots_written(each)) or found[-1])
    return found


def _address_of(array):
    kernel("st.global.u64 [%out], %data;", "out data")(1, 1, [address := np.zeros(1, np.uint64), array])
    return address


def _launch(pointer, data, extra=None):
    arguments = [out := np.zeros(4, np.uint32), data, extra(out) if extra else data]
    return kernel(_READ_THEN_WRITE.replace("?", pointer), "out data extra")(2, 1, arguments, sanitize=True)


@pytest.mark.parametrize("pointer", ["mov.u64 %d2, %d1;", "add.u64 %d2, %extra, 0;", "selp.b64 %d2, %out, %data, %p1;"])
def test_an_array_that_a_parameter_lets_it_write_keeps_its_history(records, pointer):
    with pytest.raises(ptxemu.KernelFault, match="races"):
        _launch(pointer, np.zeros(4, np.uint32))


def test_so_do_all_if_it_writes_through_a_loaded_pointer(records):
    data = np.zeros(4, np.uint32)
    with pytest.raises(ptxemu.KernelFault, match="races"):
        _launch("ld.global.u64 %d2, [%extra];", data, lambda out: _address_of(data))
    assert records[0] is None


def test_an_input_has_none_and_a_write_that_strays_into_it_is_a_fault(records):
    data = np.zeros(4, np.uint32)
    assert not _launch("add.u64 %d2, %out, 4;", data).warnings
    distance = lambda out: (int(_address_of(data)[0]) - int(_address_of(out)[0])) % (1 << 64)  # noqa: E731
    with pytest.raises(ptxemu.KernelFault, match="too many to remember"):
        _launch("add.u64 %d2, %out, %extra;", data, distance)
