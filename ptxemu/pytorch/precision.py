"""Where a CPU's operator would stray from a GPU's: that sums 16-bit floats in f32, and saturates its integers."""

import ctypes
import functools
from typing import Any

import torch

from ptxemu.pytorch import internals
from ptxemu.pytorch.operands import name_of
from ptxemu.pytorch.places import is_on_gpu
from ptxemu.pytorch.refusals import PRODUCTS

_NARROW = torch.float16, torch.bfloat16
_SUMS = {
    *PRODUCTS,
    *("convolution", "convolution_backward", "embedding_dense_backward", "nll_loss_forward"),
    *("native_group_norm", "native_group_norm_backward", "native_layer_norm", "native_layer_norm_backward"),
}
# Their other results are statistics, which stay in f32.
_ONE_NARROW_RESULT = {"native_layer_norm"}
# Which operand each of these converts.
_CONVERSIONS = {"_to_copy": 0, "to": 0, "type_as": 0, "copy_": 1}
# A float becomes one of these narrow integers by way of a wider one.
_WIDER = {torch.int8: torch.int32, torch.int16: torch.int32, torch.uint8: torch.int64, torch.uint16: torch.uint32}
_INTEGERS = {*_WIDER, torch.int32, torch.int64, torch.uint32, torch.uint64}


def as_on_a_gpu(operator: Any, operands: list[Any]) -> Any:
    name = name_of(operator)
    if name in PRODUCTS and ".dtype" in operator.name():
        return functools.partial(_product_with_type, operator.overloadpacket)
    if name in _SUMS and (dtype := operands[0].dtype) in _NARROW and not internals.written_arguments(operator):
        return functools.partial(_summed_wide, operator, dtype)
    if name in _CONVERSIONS and (source := operands[_CONVERSIONS[name]]).is_floating_point() and is_on_gpu(source):
        return functools.partial(_saturating, operator, source)
    return operator


def _saturating(operator: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    """As `cvt.rzi` converts what does not fit, where a CPU gives its least integer."""
    result = operator(*args, **kwargs)
    if result.dtype not in _INTEGERS or result.layout != torch.strided or result.is_nested:
        return result
    wide, reals = _WIDER.get(result.dtype, result.dtype), source.double()
    limits = torch.iinfo(wide)
    of_nan = 1 << (limits.bits - 1) if limits.bits == 64 or source.dtype == torch.float64 else 0
    too_high, too_low = reals >= float(limits.max), reals <= float(limits.min)
    whole = reals.to(wide).to(torch.int64)
    for places, number in (too_high, limits.max), (too_low, limits.min), (reals.isnan(), of_nan):
        whole.masked_fill_(places, ctypes.c_int64(number).value)
    return result.copy_(whole)


def _summed_wide(operator: Any, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    result = operator(*(each.float() if getattr(each, "dtype", None) == dtype else each for each in args), **kwargs)
    if isinstance(result, torch.Tensor):
        return result.to(dtype)
    narrow = 1 if name_of(operator) in _ONE_NARROW_RESULT else len(result)
    return *(each if each is None else each.to(dtype) for each in result[:narrow]), *result[narrow:]


def _product_with_type(product: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Only a GPU has the products with an `out_dtype`."""
    *factors, dtype = args
    result = product(*(each.float() for each in factors), **kwargs).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)
