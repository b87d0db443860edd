"""`torch.autocast("cuda")`. PyTorch's own casts pass over CPU tensors, and its rules for a CPU are not a GPU's."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ptxemu.pytorch import internals
from ptxemu.pytorch.operands import tensors_in
from ptxemu.pytorch.places import is_on_gpu

KEY = torch.DispatchKey.AutocastCUDA

# Of the operators that autocast changes, these run in its type, these in their widest operand's, and the rest in f32.
NARROW = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr
    baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution cudnn_convolution cudnn_convolution_transpose einsum gru_cell linalg_multi_dot linalg_vecdot linear
    lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
""".split()  # noqa: SIM905
WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
""".split()  # noqa: SIM905
_UNSAFE = "binary_cross_entropy"


def install(undo: contextlib.ExitStack) -> None:
    """It acts in the threads that include `KEY`, which a tensor on a real GPU brings with it."""
    library = undo.enter_context(internals.scoped_library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):  # that the old rules are overridden
        for path in internals.operators_with_key(KEY.name):
            if path.startswith("aten::"):
                name, _, overload = path.removeprefix("aten::").partition(".")
                operator = getattr(getattr(torch.ops.aten, name), overload or "default")
                library.impl(operator, _casting(name, operator), KEY.name, allow_override=True)


def without_the_cpus() -> Any:
    """A block in which `torch.autocast("cpu")` has no effect."""
    return internals.excluding_keys(torch.DispatchKeySet(torch.DispatchKey.AutocastCPU))


def _casting(name: str, operator: Any) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with internals.excluding_keys(torch.DispatchKeySet(KEY)), internals.without_function_modes():
            if types := [each.dtype for each in tensors_in(args, kwargs) if _is_cast(each)]:
                dtype = _type_for(name, types)
                args, kwargs = _cast(args, dtype), {key: _cast(value, dtype) for key, value in kwargs.items()}
            return operator(*args, **kwargs)

    return run


def _type_for(name: str, types: list[Any]) -> Any:
    if name == _UNSAFE:
        raise RuntimeError(f"torch.nn.functional.{name} and torch.nn.BCELoss are unsafe to autocast: use logits")
    if name in NARROW:
        return torch.get_autocast_dtype("cuda")
    if name in WIDEST:
        return functools.reduce(torch.promote_types, types, torch.get_autocast_dtype("cuda"))
    return torch.float32


def _is_cast(tensor: Any) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64 and is_on_gpu(tensor)


def _cast(value: Any, dtype: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(each, dtype) for each in value)
    return value.to(dtype) if isinstance(value, torch.Tensor) and _is_cast(value) else value
