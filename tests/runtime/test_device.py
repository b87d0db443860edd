"""What outlasts a launch: addresses, and the memory behind them."""

import gc
import itertools
import pickle
import weakref

import numpy as np
import pytest

import ptxemu
from ptxemu.base import limits
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, REGION_ROWS, SLOT_BITS
from ptxemu.runtime.device import Device, using
from ptxemu.testing import explore
from tests import extras
from tests.kernels import fault_of, kernel, kernel_text

pytestmark = pytest.mark.usefixtures("new_device")
MALLOC = ".extern .func (.param .b64 p) malloc(.param .b64 n); .extern .func free(.param .b64 p);"
COPY_WORD = "ld.global.u64 %d0, [%from]; st.global.u64 [%to], %d0;"


def result_of(body, *arguments, **options):
    """What a kernel leaves in %d0. Each call loads a new module."""
    out, names = np.zeros(1, np.uint64), "abc"[: len(arguments)]
    kernel(f"{body}\nst.global.u64 [%out], %d0;", " ".join([*names, "out"]), **options)(1, 1, [*arguments, out])
    return int(out[0])


def address_of(argument):
    return result_of("mov.u64 %d0, %a;", argument)


def store_through(address, value=42):
    kernel("st.u32 [%to], %value;", "to value")(1, 1, [address, value])


def test_an_array_keeps_its_address_from_launch_to_launch_and_module_to_module():
    first, second = np.zeros((2, 4), np.uint32)
    addresses = [address_of(each) for each in (first, second, second, first, first[:], first.view(np.uint8))]
    assert addresses[0] != addresses[1] and addresses == [addresses[index] for index in (0, 1, 1, 0, 0, 0)]


@pytest.mark.parametrize("fusion", ["never", "always"])
@pytest.mark.parametrize(
    "use",
    [
        "ld.global.u32 %r0, [%saved + 4];",
        "ld.u32 %r0, [%saved + 4];",
        "mad.wide.u32 %d0, %t, 0, %saved; ld.global.v2.u32 {%r1, %r0}, [%d0];",
        "atom.global.add.u32 %r0, [%saved + 4], 0;",
        ".shared .u32 s; cp.async.ca.shared.global [s], [%saved + 4], 4; cp.async.wait_all; ld.shared.u32 %r0, [s];",
    ],
)
def test_a_saved_pointer_leads_to_its_own_array(use, fusion, monkeypatch):
    monkeypatch.setenv("PTXEMU_FUSE", fusion)
    saved, out = np.array([6, 7], np.uint32), np.zeros(2, np.uint32)
    kernel(f"{use} st.global.u32 [%out], %r0;", "out saved")(1, 32, [out, address_of(saved)])
    assert out.tolist() == [7, 0]


def test_host_threads_map_a_saved_array_at_once():
    rows = [np.full(1, number, np.uint32) for number in range(300)]
    table, out = np.zeros(300, np.uint64), np.zeros(64, np.uint32)
    keep = kernel("mad.wide.u32 %from, %t, 8, %from; mad.wide.u32 %to, %t, 8, %to; " + COPY_WORD, "from to")
    keep(1, 300, [rows, table])
    add_up = kernel(
        """again: ld.global.u64 %d0, [%table]; ld.global.u32 %r1, [%d0]; add.u32 %r0, %r0, %r1;
        add.u64 %table, %table, 8; add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 300; @%p0 bra again;
        mov.u32 %r3, %ctaid.x; mad.wide.u32 %out, %r3, 4, %out; st.global.u32 [%out], %r0;""",
        "table out",
        zeroed="%r0 %r2",
    )
    add_up(64, 256, [table, out])
    assert (out == sum(range(300))).all()


def test_a_view_lasts_as_long_as_its_array_and_has_bounds_of_its_own():
    whole = np.zeros(8, np.uint32)
    address_of(whole)
    store_through(part := address_of(whole[2:4]))
    assert whole.tolist() == [0, 0, 42, 0, 0, 0, 0, 0]
    assert "of an earlier launch (8 bytes)" in str(fault_of(store_through, part + 8))


def test_a_stale_pointer_faults_however_many_arrays_came_after_it():
    stale = address_of(np.zeros(1, np.uint32))
    assert "`a` of an earlier launch, which no longer exists" in str(fault_of(store_through, stale))
    later = [np.zeros(1, np.uint32) for _ in range(2_000)]
    kernel("")(1, 1, [later])
    assert fault_of(store_through, stale).kind == "out-of-bounds" and not np.any(later)


def test_a_slot_that_shares_a_row_with_a_stale_one_is_not_taken_for_it():
    numbers = itertools.chain([100, 101, 100 + REGION_ROWS], itertools.count(200))
    with using(Device(numbers)):
        stale, live = address_of(np.zeros(1, np.uint32)), np.zeros(1, np.uint32)
        fault = fault_of(kernel("st.u32 [%to], 1;", "live to"), 1, 1, [live, stale])
        assert address_of(live) == stale + (REGION_ROWS << SLOT_BITS)
    assert fault.kind == "out-of-bounds" and not live.any()


def test_the_views_that_keep_their_addresses_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIEWS", 2)
    whole = np.zeros(3, np.uint32)
    oldest, *newer = (address_of(whole[index:][:1]) for index in range(3))
    store_through(newer[0])
    assert "more than 2 views" in str(fault_of(store_through, oldest)) and whole.tolist() == [0, 42, 0]


@pytest.mark.parametrize("options", [{}, {"sanitize": True}, {"profile": True}])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], ptxemu.Texture, ptxemu.Pointer])
def test_a_finished_launch_holds_no_array(wrap, options):
    launch, array = kernel(""), np.zeros(4, np.float32)
    gc.disable()
    try:
        result = launch(1, 1, [wrap(array)], **options)
        alive = weakref.ref(array)
        del array
        assert result and alive() is None
    finally:
        gc.enable()


def test_a_tensor_keeps_its_address_until_its_storage_moves():
    extras.require("triton")
    import torch

    tensor = torch.zeros(4, dtype=torch.int32)
    store_through(address := address_of(tensor.detach()))
    assert tensor[0] == 42 and address_of(tensor) == address
    tensor.resize_(1 << 20)
    assert "whose memory has moved" in str(fault_of(store_through, address))


@pytest.mark.parametrize(
    ("declaration", "taking"),
    [(".global .u32 x = {};", "mov.u64 %d0, x;"), (".const .u32 x = {};", "cvta.const.u64 %d0, x;")],
)
def test_each_module_has_variables_of_its_own(declaration, taking):
    out = np.zeros(2, np.uint64)
    kernels = [kernel(f"{taking} st.global.u64 [%out], %d0;", before=declaration.format(value)) for value in (5, 6)]
    for index, each in enumerate(kernels):
        each(1, 1, [out[index:]])
    reading = "ld.u32 %d0, [%a];"
    assert [result_of(reading, int(each), before=declaration.format(7)) for each in out] == [5, 6]


def test_the_address_of_another_modules_function_is_not_one_of_these():
    foreign = result_of("mov.u64 %d0, f;", before=".func f() { trap; }")
    body = "mov.u64 %d1, g; shape: .callprototype _ (); call %a, shape;"
    assert fault_of(result_of, body, foreign, before=".func g() { ret; }").kind == "invalid-call"


def test_a_block_of_the_heap_outlasts_its_module():
    block = result_of("call (%d0), malloc, (8); st.u64 [%d0], 9;", before=MALLOC)
    gc.collect()
    assert result_of("ld.u64 %d0, [%a]; call free, (%a);", block, before=MALLOC) == 9
    assert "was freed on line 1" in str(fault_of(store_through, block))


def test_a_texture_keeps_its_handle_while_it_lives():
    fetch = "tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%a, {1}]; cvt.u64.u32 %d0, %r0;"
    texture = ptxemu.Texture(np.array([3, 4], np.uint32))
    handle, other = address_of(texture), ptxemu.Texture(np.array([5, 6], np.uint32))
    assert result_of(fetch, handle, other) == 4 and address_of(texture) == handle
    del texture
    assert "no longer exists" in str(fault_of(result_of, fetch, handle, other))


def test_the_pointers_in_a_pickled_modules_variables_lead_to_its_own():
    before = ".global .u32 count; .global .u64 pointer = count;"
    module = ptxemu.assemble(kernel_text("ld.global.u64 %d0, [pointer]; red.add.u32 [%d0], 1;", "", before=before))
    module.kernel()(1, 1)
    copy = pickle.loads(pickle.dumps(module))
    copy.kernel()(1, 2)
    assert [each.variable("count", np.uint32)[0] for each in (module, copy)] == [1, 3]


def test_exploring_compares_results_that_hold_pointers():
    body = "call (%d0), malloc, (8); st.global.v2.u64 [%out], {%out, %d0};"
    assert explore(kernel(body, before=MALLOC), 1, 1, [np.zeros(2, np.uint64)], seeds=2) is None


def test_the_debugger_takes_back_what_a_launch_did_to_the_device():
    saved = np.ones(1, np.uint32)
    old = result_of("call (%d0), malloc, (8); st.u64 [%d0], 9;", before=MALLOC)
    body = """red.add.u32 [%saved], 1; ld.u64 %d1, [%old]; call free, (%old);
        call (%d0), malloc, (8); st.u64 [%d0], 5; st.v2.u64 [%out], {%d0, %d1};"""
    arguments = [out := np.zeros(2, np.uint64), address_of(saved), old]
    with ptxemu.Debugger(kernel(body, "out saved old", before=MALLOC), 1, 1, arguments) as debugger:
        debugger.resume()
        first = out.tolist()
        debugger.reverse_resume()
        assert saved[0] == 1
        assert debugger.resume().reason == "finished" and out.tolist() == first and first[1] == 9 and saved[0] == 2


def test_a_new_device_numbers_its_slots_from_the_start():
    assert address_of(np.zeros(1)) == FIRST_GLOBAL_SLOT << SLOT_BITS
