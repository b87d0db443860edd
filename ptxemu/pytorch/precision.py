"""A GPU's operators sum 16-bit floats in f32. Some of a CPU's do not, and a reference made of those would stray."""

import functools
from typing import Any

import torch

from ptxemu.pytorch import internals
from ptxemu.pytorch.operands import name_of
from ptxemu.pytorch.refusals import PRODUCTS

_NARROW = torch.float16, torch.bfloat16
_SUMS = {
    *PRODUCTS,
    *("convolution", "convolution_backward", "embedding_dense_backward", "nll_loss_forward"),
    *("native_group_norm", "native_group_norm_backward", "native_layer_norm", "native_layer_norm_backward"),
}
# Their other results are statistics, which stay in f32.
_ONE_NARROW_RESULT = {"native_layer_norm"}


def as_on_a_gpu(operator: Any, operands: list[Any]) -> Any:
    name = name_of(operator)
    if name in PRODUCTS and ".dtype" in operator.name():
        return functools.partial(_product_with_type, operator.overloadpacket)
    if name in _SUMS and (dtype := operands[0].dtype) in _NARROW and not internals.written_arguments(operator):
        return functools.partial(_summed_wide, operator, dtype)
    return operator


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
