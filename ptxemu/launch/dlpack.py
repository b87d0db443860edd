"""Another library's tensor as a NumPy array of the same memory."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.runtime.pages import host_address

_UNSIGNED = 1
_VERSION_HEADER_BYTES = 32
# NumPy knows DLPack's other types. These are by its code and their bits.
_ML_DTYPES = {
    (4, 16): "bfloat16",
    (10, 8): "float8_e4m3fn",
    (11, 8): "float8_e4m3fnuz",
    (12, 8): "float8_e5m2",
    (13, 8): "float8_e5m2fnuz",
    (14, 8): "float8_e8m0fnu",
}
_NUMPYS = {0, 1, 2, 6}
_COMPLEX = 5


class _DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    ]


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """It hands NumPy a type that NumPy lacks, such as bf16 or a pair of fp4, as unsigned integers of its width."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor.detach() if getattr(tensor, "requires_grad", False) else tensor
        self.is_versioned = False
        self.ml_dtype: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _name_of(capsule)
        self.is_versioned = name == b"dltensor_versioned"
        record = _DLTensor.from_address(_pointer_of(capsule, name) + _VERSION_HEADER_BYTES * self.is_versioned)
        is_known = record.type_code in _NUMPYS or (record.type_code == _COMPLEX and record.bits >= 64)
        if not is_known or record.lanes != 1:
            self.ml_dtype = _ML_DTYPES.get((record.type_code, record.bits * record.lanes))
            record.type_code, record.bits, record.lanes = _UNSIGNED, record.bits * record.lanes, 1
        return capsule


def shared_array(tensor: Any) -> NDArray[Any]:
    export = _Export(tensor)
    try:
        array = np.from_dlpack(export)
    except (BufferError, RuntimeError, TypeError) as error:
        raise LaunchError(f"the tensor's memory cannot be shared: {error}", hint="is it on the CPU?") from error
    if not export.is_versioned:
        # Only the newer capsules can say that they are read-only, and NumPy takes the older ones to be so.
        interface = array.__array_interface__ | {"data": (host_address(array), False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, base=array))
    if export.ml_dtype:
        import ml_dtypes  # It is slow to import, and seldom needed.

        array = array.view(getattr(ml_dtypes, export.ml_dtype))
    return array
