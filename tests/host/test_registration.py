import ctypes
import os

import cramjam
import pytest

from ptxemu.host.core.fatbins import ptx_in
from ptxemu.host.status import ApiError, Refusal
from ptxemu.model.chips import A100, B200, H100, V100
from tests.host.client import INFERRED, fatbin, ints, ints_at, launch, register, runtime
from tests.host.running import run, under_exec

COUNTER = """.global .u32 plain = 5; .global .attribute(.managed) .u32 shared = 10;
    .entry k(.param .u64 p) { red.global.add.u32 [plain], 1; red.global.add.u32 [shared], 1; ret; }"""


@pytest.mark.parametrize(("chip", "chosen"), [(A100, b"75"), (H100, b"90a"), (B200, b"90")])
def test_the_newest_ptx_that_the_chip_runs_is_chosen(chip, chosen):
    data = fatbin((75, 0, b"75", 0), (90, 0x10_0000, b"90a", 0), (90, 0, b"90", 0), (120, 0, b"120", 0))
    assert ptx_in(data, chip) == chosen
    with pytest.raises(Refusal, match="PTX only for sm_75"):
        ptx_in(data, V100)
    with pytest.raises(Refusal, match="holds no PTX"):
        ptx_in(fatbin(), chip)


def test_ptx_may_be_compressed():
    text = b"// some text\n" * 50
    for flag, payload in [
        (0x8000, bytes(cramjam.zstd.compress(text))),
        (0x2000, bytes(cramjam.lz4.compress_block(text, store_size=False))),
    ]:
        assert ptx_in(fatbin((90, flag, payload, len(text))), H100) == text
        with pytest.raises(ApiError, match="damaged"):
            ptx_in(fatbin((90, flag, payload[:-3], len(text))), H100)


@under_exec
def test_variables_are_known_by_the_host_s_addresses_and_start_afresh_after_a_reset():
    module, pointer, value = register(COUNTER), ctypes.c_size_t(), ints(0)
    runtime.status("__cudaRegisterFunction", module, 0x1000, 0, "k")
    runtime.status("__cudaRegisterVar", module, 0x2000, 0, "plain")
    runtime.status("__cudaRegisterManagedVar", module, ctypes.byref(pointer), 0, "shared")
    assert runtime.status("__cudaInitModule", module) == 1
    for _ in range(2):
        ints_at(pointer.value, 1)[0] *= 2
        launch(0x1000, block=3)
        runtime.cudaMemcpyFromSymbol(value, 0x2000, 4, 0, INFERRED)
        assert (value[0], ints_at(pointer.value, 1)[0]) == (8, 23)
        runtime.cudaDeviceReset()
    assert runtime.status("cudaMemcpyFromSymbol", value, 0x3000, 4, 0, INFERRED) == 13
    assert runtime.status("cudaMemcpyFromSymbol", value, 0x2000, 4, 1, INFERRED) == 1


def test_a_forked_child_has_its_own_device_unless_its_parent_had_used_one():
    def program():
        module = register(COUNTER)
        runtime.status("__cudaRegisterFunction", module, 0x1000, 0, "k")
        runtime.status("__cudaRegisterVar", module, 0x2000, 0, "plain")

        def count():
            return launch(0x1000) or runtime.get("cudaMemcpyFromSymbol", 0x2000, 4, 0, INFERRED)

        def in_a_child():
            if not (pid := os.fork()):
                os._exit(count())
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

        assert [in_a_child(), in_a_child(), count(), count(), in_a_child()] == [6, 6, 6, 7, 3]

    assert "forked after its parent had used the GPU" in run(program).told


def test_a_kernel_that_nobody_waits_for_still_shows_its_fault_but_cannot_hold_up_the_end():
    def program(body):
        module = register(f".entry k(.param .u64 p) {{ {body} }}")
        runtime.status("__cudaRegisterFunction", module, 0x1000, 0, "k")
        launch(0x1000)
        runtime.status("__cudaUnregisterFatBinary", module)

    assert run(program, "trap;").status == 1
    assert run(program, "again: bra again;") == (0, "")
