"""Every private name of PyTorch's that ptxemu leans on. They may move in any release."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ptxemu.base.foreign import Foreign

PRIVATE = Foreign("PyTorch", torch.__version__)

# Function modes see each call of PyTorch's Python interface, before anything else does.
without_function_modes = PRIVATE.name("torch._C.DisableTorchFunction")
_function_modes_are_on = PRIVATE.name("torch._C._is_torch_function_mode_enabled")
_function_mode_count = PRIVATE.name("torch._C._len_torch_function_stack")
_function_mode_at = PRIVATE.name("torch._C._get_function_stack_at")
_push_function_mode = PRIVATE.name("torch._C._push_on_torch_function_stack")
_pop_function_mode = PRIVATE.name("torch._C._pop_torch_function_stack")
factories = PRIVATE.name("torch.utils._device._device_constructors")
parse_to = PRIVATE.name("torch._C._nn._parse_to")

# Dispatch modes see each operator, after autograd has.
DispatchMode = PRIVATE.name("torch.utils._python_dispatch.TorchDispatchMode")
Operator = PRIVATE.name("torch._ops.OpOverload")
TRACERS = (
    PRIVATE.name("torch._subclasses.fake_tensor.FakeTensor"),
    PRIVATE.name("torch._subclasses.functional_tensor.FunctionalTensor"),
)
"""Tensors with no memory, which have dispatch modes of their own."""
_dispatch_mode_count = PRIVATE.name("torch._C._len_torch_dispatch_stack")
_push_dispatch_mode = PRIVATE.name("torch._C._push_on_torch_dispatch_stack")
_pop_dispatch_mode = PRIVATE.name("torch._C._pop_torch_dispatch_stack")

# The dispatcher's keys choose which implementation of an operator runs.
operators_with_key = PRIVATE.name("torch._C._dispatch_get_registrations_for_dispatch_key")
including_key = PRIVATE.name("torch._C._IncludeDispatchKeyGuard")
excluding_keys = PRIVATE.name("torch._C._ExcludeDispatchKeyGuard")
is_key_excluded = PRIVATE.name("torch._C._dispatch_tls_is_dispatch_key_excluded")
scoped_library = PRIVATE.name("torch.library._scoped_library")

# What a CPU sees of a tensor or a storage, whatever is stood in for.
TensorBase = PRIVATE.name("torch._C.TensorBase")
StorageBase = PRIVATE.name("torch._C.StorageBase")
storage_formats = PRIVATE.name("torch.serialization._package_registry")

# These are replaced. They are resolved only then, since importing the compiler takes seconds.
HAS_STARTED = PRIVATE.path("torch.cuda._initialized")
HAS_TRITON = PRIVATE.path("torch.utils._triton.has_triton")
INDUCTOR = PRIVATE.path("torch._TorchCompileInductorWrapper.__call__")
TRACED_DEVICE = PRIVATE.path("torch._dynamo.variables.tensor.TensorVariable.method_attr_device")
TRACED_IS_CUDA = PRIVATE.path("torch._dynamo.variables.tensor.TensorVariable.method_attr_is_cuda")
TRACED_IS_CPU = PRIVATE.path("torch._dynamo.variables.tensor.TensorVariable.method_attr_is_cpu", is_new=True)
DESCRIBE_FOR_TRACING = PRIVATE.path("torch._subclasses.meta_utils.MetaTensorDescriber.describe_tensor")
ADD_TO_GRAPH = PRIVATE.path("torch._dynamo.output_graph.SubgraphTracer.create_proxy")
TENSOR_GUARD = PRIVATE.path("torch._dynamo.guards.GuardBuilder.TENSOR_MATCH")
_TRACED_CONSTANT = PRIVATE.path("torch._dynamo.variables.base.VariableTracker.build")
_BACKEND = PRIVATE.path("torch._dynamo.lookup_backend")
_COMPILERS_TABLES = [
    PRIVATE.path("torch._dynamo.trace_rules.get_torch_obj_rule_map"),
    PRIVATE.path("torch._dynamo.variables.torch.TorchInGraphFunctionVariable._get_handlers"),
]
_FORGET_COMPILED = PRIVATE.path("torch._dynamo.reset")


def has_function_mode(kind: type) -> bool:
    """Whether a call from here would meet such a mode."""
    return _function_modes_are_on() and any(
        isinstance(_function_mode_at(index), kind) for index in range(_function_mode_count())
    )


def has_function_modes() -> bool:
    return bool(_function_mode_count())


def has_dispatch_modes() -> bool:
    return bool(_dispatch_mode_count())


def take_function_modes() -> list[Any]:
    """Empties this thread's stack. The mode that runs last comes first."""
    return [_pop_function_mode() for _ in range(_function_mode_count())][::-1]


def set_function_modes(modes: list[Any]) -> None:
    take_function_modes()
    for mode in modes:
        _push_function_mode(mode)


@contextlib.contextmanager
def dispatching_to(mode: Any) -> Iterator[None]:
    """As `with mode:`, which also keeps flags for the whole process, and so cannot serve several threads."""
    _push_dispatch_mode(mode)
    try:
        yield
    finally:
        _pop_dispatch_mode(None)


@functools.cache
def written_arguments(operator: Any) -> list[int | str]:
    """The positions and the names of what it changes in place."""
    arguments = operator._schema.arguments
    changed = [(index, each.name) for index, each in enumerate(arguments) if each.is_write]
    return [key for pair in changed for key in pair]


def has_compiler() -> bool:
    """Whether anything has imported it."""
    return "torch._dynamo" in sys.modules


def traced_constant(translator: Any, value: object) -> Any:
    return PRIVATE.find(_TRACED_CONSTANT)(translator, value)


def add_guard(builder: Any, guard: Any, holds: Callable[[Any], bool], text: str) -> None:
    """Compiled code is used again only for a value that `holds`."""
    builder.get_guard_manager(guard).add_lambda_guard(holds, [f"{guard.name} {text}"], guard.user_stack)


def compile_without_fusing(graph: Any, inputs: Any) -> Any:
    return PRIVATE.find(_BACKEND)("aot_eager")(graph, inputs)


def forget_compiled_code() -> None:
    PRIVATE.find(_FORGET_COMPILED)()


def fill_compilers_tables() -> None:
    """They hold PyTorch's functions by identity, and are filled once. No stand-in must get into them."""
    for path in _COMPILERS_TABLES:
        PRIVATE.find(path)()
