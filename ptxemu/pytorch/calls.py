"""What happens at each call of PyTorch's Python interface: `cuda` is respelt, and moves become copies."""

import contextlib
import threading
from types import FunctionType
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import has_torch_function

from ptxemu.pytorch import autocast, internals, places, streams
from ptxemu.pytorch.generators import check_generator
from ptxemu.pytorch.ledgers import note_allocation
from ptxemu.pytorch.operands import tensors_in
from ptxemu.pytorch.operators import CALL
from ptxemu.pytorch.places import (
    GPU,
    GPU_ALIAS,
    HOST,
    HOST_ALIAS,
    Interpreter,
    alias_of,
    holder_of,
    is_on_gpu,
)

_Tensor = torch.Tensor
_Call = tuple[Any, tuple[Any, ...], dict[str, Any]]

_BACKWARD_PASSES = torch.autograd.backward, torch.autograd.grad
_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_ASSIGNMENTS = _Tensor.copy_, _Tensor.__setitem__
# These fill a new tensor from Python's numbers, and no operator sees that.
_LIKE_SELF = _Tensor.new, _Tensor.new_tensor


class Calls(Interpreter):
    """It stays on during the call, so that it also serves any code of the user's that PyTorch calls back."""

    is_retired = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            func, args, kwargs = _respelt(func, args, kwargs or {})
            return func(*args, **kwargs)
        return _serve(self, func, types, args, kwargs or {})


def _respelt(func: Any, args: Any, kwargs: dict[str, Any]) -> _Call:
    """The same call, with any device as a keyword in the spelling that operators take. `torch.compile` traces this."""
    if func is _Tensor.cpu:
        return _Tensor.to, args, {**kwargs, "device": HOST}
    if func is _Tensor.cuda:
        kwargs = {**kwargs, **dict(zip(("device", "non_blocking"), args[1:]))}  # noqa: B905
        func, args, kwargs["device"] = _Tensor.to, args[:1], kwargs.get("device") or GPU
    elif func is _Tensor.to and len(args) > 1 and isinstance(args[1], (str, int, torch.device)):
        kwargs = {**kwargs, **dict(zip(("device", "dtype", "non_blocking", "copy"), args[1:]))}  # noqa: B905
        args = args[:1]
    if kwargs.get("device") is not None:
        kwargs = {**kwargs, "device": alias_of(kwargs["device"])}
    return func, args, kwargs


class _Serving(threading.local):
    latest: tuple[Any, Any] = None, None
    """The function that is running, and its first argument."""


_SERVING = _Serving()


@torch.compiler.disable
def _serve(mode: Calls, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    # PyTorch names a method by what its class has, which may be a wrapper that has already run.
    func, first = getattr(func, "original", func), args[0] if args else None
    # Some functions ask the modes twice, such as a Python method that calls the C++ one of its name.
    is_second_time = func is _SERVING.latest[0] and first is _SERVING.latest[1]
    if func == _Tensor.grad.__set__ and args[1] is not None and is_on_gpu(args[0]) != is_on_gpu(args[1]):
        raise RuntimeError("attempting to assign a gradient on one device to a tensor on another")
    if func.__name__ in ("__get__", "__set__") or is_second_time or mode.is_retired:
        return func(*args, **kwargs)
    if internals.has_function_modes():
        return _after_the_others(mode, func, args, kwargs)
    if types and _has_own_rules(types, args, kwargs):
        return NotImplemented  # The subclass's turn comes first, and its call comes back here.
    if func is torch.device or func is internals.parse_to:
        return _device_meant(func, args, kwargs)

    outer = _SERVING.latest, CALL.on_gpu, CALL.mixes
    try:
        # What is written in Python makes calls of its own, and is judged by those.
        if isinstance(func, FunctionType):
            CALL.on_gpu, CALL.mixes = any(map(is_on_gpu, tensors_in(args, kwargs))), False
            with streams.backward_pass() if func in _BACKWARD_PASSES else contextlib.nullcontext():
                return _run(mode, func, args, kwargs)
        return _run_placed(mode, *_respelt(*_with_device_of_other(func, args, kwargs)))
    finally:
        _SERVING.latest, CALL.on_gpu, CALL.mixes = outer


def _has_own_rules(types: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """A `Parameter` has none, and nor has a subclass that has already had its turn."""
    return not all(issubclass(each, _Tensor) for each in types) or has_torch_function(tensors_in(args, kwargs))


def _run(mode: Calls, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    _SERVING.latest = func, args[0] if args else None
    with mode:
        return torch.overrides.redispatch_function(func, (), args, kwargs)


def _after_the_others(mode: Calls, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The mode of a default device puts itself last, but what it adds must be respelt too."""
    others = internals.take_function_modes()
    internals.set_function_modes([mode, *others])
    try:
        return func(*args, **kwargs)
    finally:
        internals.set_function_modes(others)


def _device_meant(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For the functions that only work out which device is meant, as `Module.to` does."""
    if args and type(args[0]) is int:
        args = torch.device("cuda", args[0]), *args[1:]
    elif args and isinstance(args[0], _Tensor) and is_on_gpu(args[0]):
        args = GPU, args[0].dtype, *args[1:]
    elif type(kwargs.get("device")) is int:
        kwargs = {**kwargs, "device": torch.device("cuda", kwargs["device"])}
    return func(*args, **kwargs)


def _with_device_of_other(func: Any, args: Any, kwargs: dict[str, Any]) -> _Call:
    """Where the device is that of a tensor, it is spelt out."""
    if func in _LIKE_SELF and kwargs.get("device") is None and is_on_gpu(args[0]):
        return func, args, {**kwargs, "device": GPU}
    other = args[1] if len(args) > 1 else kwargs.get("other", kwargs.get("tensor"))
    if (func is _Tensor.to or func is _Tensor.type_as) and isinstance(other, _Tensor):
        rest = {key: value for key, value in kwargs.items() if key not in ("other", "tensor")}
        return _Tensor.to, (args[0], GPU if is_on_gpu(other) else other.device, other.dtype, *args[2:]), rest
    return func, args, kwargs


def _run_placed(mode: Calls, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    operands, device = tensors_in(args, kwargs), kwargs.get("device")
    sides = [is_on_gpu(each) for each in operands]
    if device is not None:
        on_gpu = device == GPU_ALIAS
        kwargs = {**kwargs, "device": _moving_to(device, args, any(sides))}
    elif func in _ASSIGNMENTS:
        on_gpu = sides[0]
    else:
        on_gpu = any(sides) and func not in internals.factories()
    check_generator(kwargs.get("generator"), on_gpu)
    if pins := kwargs.get("pin_memory"):
        if on_gpu:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        kwargs = {**kwargs, "pin_memory": False}
    if (not on_gpu) in sides and torch.is_grad_enabled():
        args = tuple(_with_gradient_sent_back(each, on_gpu) for each in args)

    CALL.on_gpu, CALL.mixes = on_gpu, len(set(sides)) > 1 and internals.has_dispatch_modes()
    with _gpus_settings(func) if on_gpu else contextlib.nullcontext():
        result = _run(mode, func, args, kwargs)
    if isinstance(result, _Tensor):
        if pins:
            places.pin(result)
        elif on_gpu and device is not None and not isinstance(result, internals.TRACERS):
            if not places.residence_of(holder := holder_of(result)):
                note_allocation(holder)
            places.put_on_gpu(holder)
    return result


def _gpus_settings(func: Any) -> Any:
    """A block in which PyTorch's settings for a CPU do not get in the way."""
    if torch.is_autocast_enabled("cpu"):
        return autocast.without_the_cpus()
    backends = torch.backends.cuda
    if func is _ATTENTION and (backends.mem_efficient_sdp_enabled() or backends.cudnn_sdp_enabled()):
        return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
    return contextlib.nullcontext()


def _moving_to(device: Any, args: Any, has_gpu_operand: bool) -> Any:
    """PyTorch copies a tensor unless it has the very device that is asked for."""
    if device == GPU_ALIAS:
        is_there = args and isinstance(args[0], _Tensor) and is_on_gpu(args[0])
        return places.true_device(args[0]) if is_there else device
    return HOST_ALIAS if has_gpu_operand and device.type == "cpu" else device


def _with_gradient_sent_back(argument: Any, call_is_on_gpu: bool) -> Any:
    """Autograd sees one device, so it would leave the gradient where the call ran."""
    if not (isinstance(argument, _Tensor) and argument.requires_grad) or is_on_gpu(argument) == call_is_on_gpu:
        return argument
    view, home = argument.view_as(argument), HOST_ALIAS if call_is_on_gpu else GPU_ALIAS
    view.register_hook(lambda gradient: gradient if gradient is None else gradient.to(home))
    return view
