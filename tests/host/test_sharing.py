import ctypes
import os

from tests.host.client import (
    INVALID_HANDLE,
    INVALID_VALUE,
    TO_DEVICE,
    download,
    ints,
    kernel,
    launch,
    packed,
    runtime,
    upload,
)
from tests.host.running import under_exec


@under_exec
def test_another_process_reads_and_writes_memory_that_is_offered():
    class Token(ctypes.Structure):
        _fields_ = (("words", ctypes.c_uint64 * 8),)

    receiving, sending = os.pipe()
    if not (child := os.fork()):
        os.close(sending)
        token = Token.from_buffer_copy(os.read(receiving, 64))
        assert runtime.status("cudaIpcOpenMemHandle", packed("Q", 0), Token(), 1) == INVALID_HANDLE
        address = runtime.get("cudaIpcOpenMemHandle", token, 1)
        assert runtime.get("cudaIpcOpenMemHandle", token, 1) == address
        runtime.cudaIpcCloseMemHandle(address)
        assert download(address, 2) == [1, 2]
        runtime.cudaMemcpy(address + 4, ints(5), 4, TO_DEVICE)
        assert launch(kernel("red.add.u32 [%p], 10;"), address) == 0
        runtime.cudaIpcCloseMemHandle(address)
        assert runtime.status("cudaIpcCloseMemHandle", address) == INVALID_VALUE
        assert runtime.status("cudaMemset", address, 0, 4) == INVALID_VALUE
        os._exit(0)

    token = runtime.get("cudaIpcGetMemHandle", address := upload(1, 2), type=Token)
    assert runtime.status("cudaIpcGetMemHandle", packed("64x"), runtime.get("cudaMallocManaged", 4, 1)) == INVALID_VALUE
    assert runtime.status("cudaIpcOpenMemHandle", packed("Q", 0), token, 1) == 201
    os.write(sending, bytes(token))
    assert os.waitpid(child, 0)[1] == 0
    assert download(address, 2) == [11, 5]
