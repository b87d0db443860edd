"""What PyTorch's operators refuse on a GPU, and would do on a CPU."""

from typing import Any

from ptxemu.pytorch.operands import name_of, tensors_in, written_by
from ptxemu.pytorch.places import is_on_gpu

PRODUCTS = {"addbmm", "addmm", "addmv", "baddbmm", "bmm", "dot", "mm", "mv", "vdot"}
_ONLY_FLOATS = {*PRODUCTS, "convolution"}
_ONE_TYPE = {*_ONLY_FLOATS, "native_layer_norm", "native_group_norm"}

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# These copy, or take only a number, a shape or some lengths from the other side.
_MAY_MIX = """
    copy_ _foreach_copy_ fill_ to type_as expand_as reshape_as resize_as_ view_as is_same_size is_set_to
    _has_compatible_shallow_copy_type tensor_split ctc_loss _ctc_loss _pack_padded_sequence gru lstm rnn_relu rnn_tanh
""".split()  # noqa: SIM905
_TAKE_NO_HOST_NUMBER = {"clamp", "clamp_", "normal", "stack"}


def check_devices(operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """A single number may come from the host, and so may indices."""
    if (name := name_of(operator)) in _MAY_MIX:
        return
    if name in _INDEXING:
        if not is_on_gpu(args[0]) and any(map(is_on_gpu, tensors_in(args[1:2], {}))):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        args = args[0], *(each for each in tensors_in(args[2:], {}) if each.numel() > 1)
    if name.startswith("_foreach_"):
        for operands in zip(*(each for each in args if isinstance(each, list | tuple)), strict=False):
            _check_operands(operator, operands, {})
    else:
        _check_operands(operator, args, kwargs)


def _check_operands(operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
    operands, written = tensors_in(args, kwargs), written_by(operator, args, kwargs)
    on_host = [each for each in operands if not is_on_gpu(each)]
    are_numbers = not any(each.dim() or any(each is result for result in written) for each in on_host)
    if 0 < len(on_host) < len(operands) and not (are_numbers and name_of(operator) not in _TAKE_NO_HOST_NUMBER):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )


def check_types(operator: Any, operands: list[Any]) -> None:
    name = name_of(operator)
    if name in _ONLY_FLOATS and not (operands[0].is_floating_point() or operands[0].is_complex()):
        raise NotImplementedError(f'"{name}_cuda" not implemented for {operands[0].dtype}')
    needs_one_type = name in _ONE_TYPE and ".dtype" not in operator.name()
    if needs_one_type and (others := {each.dtype for each in operands} - {operands[0].dtype}):
        raise RuntimeError(f"expected scalar type {operands[0].dtype} but found {others.pop()}")
