"""The codes that cuBLAS returns. They are plain numbers, since an `ApiError` takes a `Status` for the runtime's."""

from ptxemu.host.status import Status

NOT_INITIALIZED, ALLOC_FAILED, INVALID_VALUE, MAPPING_ERROR, EXECUTION_FAILED, NOT_SUPPORTED = 1, 3, 7, 11, 13, 15

NAMES = {
    0: ("SUCCESS", "success"),
    NOT_INITIALIZED: ("NOT_INITIALIZED", "the handle has not been created"),
    ALLOC_FAILED: ("ALLOC_FAILED", "out of memory"),
    INVALID_VALUE: ("INVALID_VALUE", "an argument is not valid"),
    8: ("ARCH_MISMATCH", "the GPU lacks a feature"),
    MAPPING_ERROR: ("MAPPING_ERROR", "memory could not be reached"),
    EXECUTION_FAILED: ("EXECUTION_FAILED", "the GPU's work failed"),
    14: ("INTERNAL_ERROR", "an internal error"),
    NOT_SUPPORTED: ("NOT_SUPPORTED", "this is not supported"),
    16: ("LICENSE_ERROR", "a licence is missing"),
}

_OF_THE_CORE = {
    Status.INVALID_VALUE: INVALID_VALUE,
    Status.OUT_OF_MEMORY: ALLOC_FAILED,
    Status.NOT_SUPPORTED: NOT_SUPPORTED,
}


def code_for(status: Status) -> int:
    return _OF_THE_CORE.get(status, EXECUTION_FAILED)
