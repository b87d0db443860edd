"""Autotuning. With no model of time, the first configuration that fits is kept. A GPU may pick any: all must agree."""

import contextlib
import threading
import zlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl

from ptxemu.base.errors import Error, KernelFault
from ptxemu.pytorch.ledgers import ViewBytes
from ptxemu.pytorch.places import host_address_of
from ptxemu.runtime.pages import host_bytes
from ptxemu.triton import internals
from ptxemu.triton.agreement import Probe, Trial, describe_difference
from ptxemu.triton.arguments import named_tensors
from ptxemu.triton.buffers import SavedMemory
from ptxemu.triton.kernels import CompiledKernel

_TIE, _MISFIT = [0.0] * 3, [float("inf")] * 3
_INDEX_TYPES = torch.int32, torch.int64, torch.uint32, torch.uint64


class _Thread(threading.local):
    trial: Callable[[CompiledKernel], None] | None = None
    has_winner = False


class Tuning:
    def __init__(self, *, compares: bool) -> None:
        self._compares, self._thread = compares, _Thread()
        self._choices_before: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()
        self._compared: WeakKeyDictionary[Any, set[Hashable]] = WeakKeyDictionary()

    @property
    def trial(self) -> Callable[[CompiledKernel], None] | None:
        """If the launch in hand is a trial, this is to be called as it ends."""
        return self._thread.trial

    def forget(self) -> None:
        for tuner, choices in self._choices_before.items():
            tuner.cache = choices

    def run(self, original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """A GPU keeps its choice for all problems with the same key, so each new problem is compared, tuned or not."""
        if tuner not in self._choices_before:
            self._choices_before[tuner], tuner.cache = tuner.cache, {}
        if self._compares and len(tuner.configs) > 1:
            problem, compared = _problem_in((args, tuple(kwargs.items()))), self._compared.setdefault(tuner, set())
            if problem not in compared:
                self._compare(tuner, args, kwargs)
                compared.add(problem)
        self._thread.has_winner = False
        return original(tuner, *args, **kwargs)

    def time(self, original: Callable[..., Any], tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        """The winner runs, and its effects stay as on a GPU: a kernel that forgets `restore_value` must show it."""
        if not self._thread.has_winner:
            with self._trying(config, lambda kernel: None):
                self._thread.has_winner = internals.try_configuration(tuner, config, args, kwargs)
        return _TIE if self._thread.has_winner else _MISFIT

    def _compare(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if len(configs := internals.configurations_of(tuner, args, kwargs)) < 2:
            return
        buffers = SavedMemory(named_tensors([*zip(tuner.arg_names, args, strict=False), *kwargs.items()]))

        def outcome_of(config: Any, prepare: Callable[[], None] = lambda: None) -> Trial | None:
            """It is taken before the user's hooks restore anything."""
            outcomes = []
            try:
                prepare()
                with self._trying(config, lambda kernel: outcomes.append(Trial(config, kernel, buffers.changed()))):
                    internals.try_configuration(tuner, config, args, kwargs)
            finally:
                buffers.restore()
            return outcomes[-1] if outcomes else None

        outcomes = filter(None, map(outcome_of, configs))
        if first := next(outcomes, None):
            probe = Probe(buffers, first, lambda prepare: outcome_of(first.config, prepare))
            for other in outcomes:
                if difference := describe_difference(buffers, first, other, probe):
                    raise _disagreement(tuner, first, other, difference)

    @contextlib.contextmanager
    def _trying(self, config: Any, on_end: Callable[[CompiledKernel], None]) -> Iterator[None]:
        outer, self._thread.trial = self._thread.trial, on_end
        try:
            yield
        except Error as error:
            error.notes.append(f"in the configuration {_name_of(config)}")
            raise
        finally:
            self._thread.trial = outer


def _problem_in(value: Any) -> Hashable:
    """All of an argument that can steer a kernel. Floats are left out, but not tensors that may hold lengths."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), _checksum(value) if value.dtype in _INDEX_TYPES else None
    if isinstance(value, tuple | list):
        return tuple(map(_problem_in, value))
    if isinstance(value, tl.constexpr):
        return _problem_in(value.value)
    if hasattr(value, "base"):
        return _problem_in((value.base, getattr(value, "shape", None)))
    return repr(value) if isinstance(value, int | str | tl.dtype | triton.JITFunction) else type(value).__name__


def _checksum(tensor: Any) -> int:
    size = len(ViewBytes.of(tensor).span())
    return zlib.crc32(host_bytes(start, size).data) if size and (start := host_address_of(tensor)) else 0


def _name_of(config: Any) -> str:
    return ", ".join(f"{key}={value}" for key, value in config.all_kwargs().items())


def _disagreement(tuner: Any, first: Trial, other: Trial, difference: str) -> KernelFault:
    return KernelFault(
        "configuration",
        f"two configurations of `{tuner.base_fn.__name__}` compute different results, and a GPU may pick either",
        notes=[f"the one is {_name_of(first.config)}", f"the other is {_name_of(other.config)}", difference],
        hint="mend or prune the wrong one; if the difference is meant, `autotune='first'` or `--ptx-autotune first`",
    )
