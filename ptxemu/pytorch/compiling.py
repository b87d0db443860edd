"""`torch.compile`. It traces as for a GPU, and the graph then runs one operator at a time, with the user's kernels."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ptxemu.pytorch import internals
from ptxemu.pytorch.internals import PRIVATE
from ptxemu.pytorch.places import GPU, GPU_ALIAS, alias_of, is_on_gpu


def admit_kernels(undo: contextlib.ExitStack) -> None:
    """PyTorch takes a call of a Triton kernel into its graph only if it has found a GPU for Triton."""
    PRIVATE.replace(undo, internals.HAS_TRITON, lambda: True)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where a compiled function falls back to Python, the compiler would go on to trace all that it calls."""
    disabled: list[Callable[..., Any]] = []  # The compiler warns of `functools.cache`.

    def call(*args: Any, **kwargs: Any) -> Any:
        if not disabled and internals.has_compiler():
            disabled.append(torch.compiler.disable(function))
        return (disabled[0] if disabled else function)(*args, **kwargs)

    return call


def install(undo: contextlib.ExitStack) -> None:
    internals.fill_compilers_tables()
    PRIVATE.replace(undo, internals.INDUCTOR, _compile)
    for path, answer in _ANSWERS.items():
        PRIVATE.replace(undo, path, _traced_attribute(answer))
    PRIVATE.wrap(undo, internals.DESCRIBE_FOR_TRACING, _described_by_alias)
    PRIVATE.wrap(undo, internals.ADD_TO_GRAPH, _added_with_alias)
    PRIVATE.wrap(undo, internals.TENSOR_GUARD, _guard_with_place)
    internals.forget_compiled_code()
    undo.callback(internals.forget_compiled_code)


_ANSWERS: dict[str, Callable[[Any], object]] = {
    internals.TRACED_DEVICE: lambda device: GPU if device == GPU_ALIAS else device,
    internals.TRACED_IS_CUDA: lambda device: device == GPU_ALIAS,
    internals.TRACED_IS_CPU: lambda device: device.type == "cpu" and device != GPU_ALIAS,
}


def _traced_attribute(answer: Callable[[Any], object]) -> Callable[[Any, Any], Any]:
    return lambda traced, tracer: traced.device and internals.traced_constant(tracer, answer(traced.device))


def _described_by_alias(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`torch.export` traces with the modes on, and autograd aborts the process if it meets a true `cuda`.

    Below autograd, `opcheck` compares the description with the tensor.
    """
    is_below_autograd = internals.is_key_excluded(torch.DispatchKey.AutogradFunctionality)
    with contextlib.nullcontext() if is_below_autograd else internals.without_function_modes():
        return original(*args, **kwargs)


def _added_with_alias(
    original: Callable[..., Any],
    tracer: Any,
    kind: str,
    target: Any,
    args: Any,
    kwargs: Any,
    *rest: Any,
    **options: Any,
) -> Any:
    """Some graphs, such as those within `flex_attention`, are traced with no mode to respell their devices."""

    def respelt(value: Any) -> Any:
        is_question = getattr(target, "__module__", None) == torch.cuda.__name__
        return alias_of(value) if isinstance(value, torch.device) and not is_question else value

    args, kwargs = tuple(map(respelt, args)), {name: respelt(value) for name, value in kwargs.items()}
    return original(tracer, kind, target, args, kwargs, *rest, **options)


def _guard_with_place(original: Callable[..., None], builder: Any, guard: Any, value: Any = None) -> None:
    """What was traced for one side must not serve the other."""
    original(builder, guard, value)
    place = is_on_gpu(builder.get(guard))
    internals.add_guard(builder, guard, lambda tensor: is_on_gpu(tensor) == place, f"is_cuda == {place}")


def _compile(inductor: Any, graph: Any, inputs: Any, **options: Any) -> Any:
    """In the place of Inductor, which would write C++ that knows nothing of the marks."""
    return internals.compile_without_fusing(graph, inputs)
