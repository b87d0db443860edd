"""What happens at each operator: it runs on the CPU, and its results are placed."""

import threading
from contextlib import nullcontext
from typing import Any

import torch

from ptxemu.pytorch import internals, places, refusals
from ptxemu.pytorch.generators import GpuGenerator, drawing_from
from ptxemu.pytorch.ledgers import has_ledger, note_allocation
from ptxemu.pytorch.operands import name_of, tensors_in
from ptxemu.pytorch.places import GPU_ALIAS, HOST_ALIAS, holder_of, is_on_gpu
from ptxemu.pytorch.precision import as_on_a_gpu
from ptxemu.pytorch.stream_races import note_operator

_UNWRITTEN = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# Which of an operator's results stays on the host.
_HOST_RESULTS = {"_pack_padded_sequence": 1}
_PYTORCHS_OWN = {"aten", "prim", "prims", "profiler", "quantized", "rngprims", "c10d", "_c10d_functional", "debugprims"}
_CALLING_KERNELS = "triton_", "auto_functionalized", "with_effects"
_CUDA_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CUDA)


class UsersCall(threading.local):
    """What is known of the user's call that this thread's operators serve."""

    on_gpu: bool | None = None
    """Where the latest operator ran. A temporary that PyTorch makes from nothing goes there too."""
    mixes: bool = False
    """Whether it has tensors from both sides. Operators may mix in temporaries of their own, which are no fault."""


CALL = UsersCall()


class Operators(internals.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, generator: GpuGenerator, interpreter: places.Interpreter) -> None:
        super().__init__()
        self._generator, self._interpreter = generator, interpreter
        self.finds_races = self.is_retired = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if self.is_retired or any(issubclass(each, internals.TRACERS) for each in types):
            return func(*args, **kwargs)
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # A subclass takes itself apart first, and then its operators come here.
        inputs = tensors_in(args, kwargs)
        if not isinstance(func, internals.Operator):
            return self._run_higher_order(func, args, kwargs, inputs)
        if func.namespace not in _PYTORCHS_OWN and any(map(is_on_gpu, inputs)):
            # The user's own code runs now, and needs both modes.
            with internals.dispatching_to(self), nullcontext() if places.is_standing_in() else self._interpreter:
                return func.redispatch(_CUDA_KERNEL, *args, **kwargs)
        with internals.without_function_modes():
            return self._run(func, args, kwargs, inputs)

    def _run_higher_order(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> Any:
        """Those that launch the user's kernels need the marks. The others, such as `cond`, refuse to run in a mode."""
        if func.name().startswith(_CALLING_KERNELS):
            with internals.dispatching_to(self):
                return func.py_kernels[torch.DispatchKey.CompositeExplicitAutograd](*args, **kwargs)
        result = func(*args, **kwargs)
        for output in tensors_in([result], {}) if any(map(is_on_gpu, inputs)) else ():
            places.put_on_gpu(holder_of(output))
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> Any:
        name, holders = name_of(func), [holder_of(each) for each in inputs]
        sides = [places.residence_of(each) is not None for each in holders]
        if CALL.mixes and any(sides):
            refusals.check_devices(func, args, kwargs)
        on_gpu, run = _destination(args, kwargs, sides), func
        if on_gpu:
            refusals.check_types(func, inputs)
            run = as_on_a_gpu(func, inputs)
        if on_gpu and torch.Tag.nondeterministic_seeded in func.tags:
            with drawing_from(self._generator):
                result = run(*args, **kwargs)
        else:
            result = run(*args, **kwargs)

        outputs = [each for each in tensors_in([result], {}) if not isinstance(each, internals.TRACERS)]
        if outputs and CALL.on_gpu is not None:
            CALL.on_gpu = on_gpu
        if on_gpu:
            self._place(name, outputs, [each for each, side in zip(holders, sides, strict=True) if not side])
        if self.finds_races and (on_gpu or any(sides) or any(map(has_ledger, holders))):
            note_operator(func, args, kwargs, outputs)
        return result

    def _place(self, name: str, outputs: list[Any], hosts_inputs: list[Any]) -> None:
        """An output that shares its memory with an input of the host's stays there."""
        for index, output in enumerate(outputs):
            holder = holder_of(output)
            if index == _HOST_RESULTS.get(name) or any(holder is each for each in hosts_inputs):
                continue
            if self.finds_races and not places.residence_of(holder):
                note_allocation(holder)
            places.put_on_gpu(holder)
            if name in _UNWRITTEN:
                places.make_unwritten(output)


def _destination(args: Any, kwargs: dict[str, Any], sides: list[bool]) -> bool:
    """Whether an operator's results are on the GPU."""
    for each in (*args, kwargs.get("device")):
        if isinstance(each, torch.device) and (each in (GPU_ALIAS, HOST_ALIAS) or each.type != "cpu"):
            return bool(each == GPU_ALIAS)
    return any(sides) if sides else bool(CALL.on_gpu)
