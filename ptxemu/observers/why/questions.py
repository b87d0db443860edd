"""How the command, the debugger and the check for NaNs ask."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.engine.loaded import Loaded
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.model.spaces import CONST_SLOT, PARAM_SLOT
from ptxemu.observers.why.atlas import Atlas, Names
from ptxemu.observers.why.elements import Element
from ptxemu.observers.why.history import Instant, LaunchHistory, Rerun
from ptxemu.observers.why.terms import AtKey, Datum
from ptxemu.observers.why.tree import Explainer
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.outset import Outset
from ptxemu.runtime.pages import host_address

_ELEMENT = re.compile(r"\s*([\w$%.:]+)\s*((?:\[\s*-?\d{1,20}\s*(?:,\s*-?\d{1,20}\s*)*\]\s*)*)")
_NUMBERS = "f32 f64 f16 s32 u32 s64 u64 s16 u16 s8 u8 pred bf16 e4m3 e5m2"


def on_a_copy(loaded: Loaded, execution: Execution, outset: Outset, names: Names) -> tuple[LaunchHistory, Names]:
    """The history of a launch that is under way, which its replays must not disturb."""
    snapshot = outset.snapshot(names.arrays, execution.configuration.slots)
    allocations = snapshot.restore(device := snapshot.new_device())
    windows = {slot: allocations[slot] for slot in (CONST_SLOT, PARAM_SLOT)}
    rerun = Rerun(loaded, execution.configuration, device, windows, execution.children)
    return LaunchHistory(rerun), names._replace(arrays=snapshot.arrays_in(allocations))


def answer(history: LaunchHistory, names: Names, name: str, datum: Datum) -> str:
    return Explainer(history, Atlas(history, names)).answer(name, datum)


def is_element(text: str, arrays: Mapping[str, NDArray[Any]]) -> bool:
    match = _ELEMENT.fullmatch(text)
    return match is not None and match[1] in arrays


def element_named(text: str, arrays: Mapping[str, NDArray[Any]]) -> Element:
    """`out[95,0]` or `out[95][0]`. A single index counts through all the elements."""
    if not (match := _ELEMENT.fullmatch(text)):
        raise LaunchError(f"`{text}` is not an element", hint="write it as in 'out[95,0]', quoted for the shell")
    name, index = match[1], tuple(map(int, re.findall(r"-?\d+", match[2])))
    if name not in arrays:
        notes = [f"the arrays are {', '.join(arrays)}"] * bool(arrays)
        raise LaunchError(f"no array or variable is named `{name}`", hint=did_you_mean(name, arrays), notes=notes)
    array = arrays[name]
    shape = array.shape if len(index) == array.ndim else (array.size,)
    if not index and array.size == 1:
        index = (0,) * len(shape)
    if len(index) != len(shape) or not all(-side <= at < side for at, side in zip(index, shape, strict=True)):
        problem = f"`{text.strip()}` is not an element of `{name}`, whose shape is {'x'.join(map(str, array.shape))}"
        raise LaunchError(problem, hint=f"the first is '{Element(name, (0,) * array.ndim)}'")
    flat = np.ravel_multi_index(index, shape, mode="wrap") if shape else 0
    return Element(name, tuple(map(int, np.unravel_index(flat, array.shape))), array.dtype)


def bytes_of(element: Element, arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """A view of it."""
    return arrays[element.name][tuple(slice(at, at + 1) for at in element.at) or ...]


def in_memory(key: int, contents: NDArray[Any], instant: Instant) -> Datum:
    """`contents` is one element, as it was then."""
    if contents.nbytes > 8:
        message = f"an element of {contents.nbytes} bytes is not one value"
        raise LaunchError(message, hint="give the array a plainer type")
    bits = int.from_bytes(contents.tobytes(), "little")
    return Datum(AtKey(key), contents.nbytes, instant.rows, bits, type_of_dtype(contents.dtype))


def about_element(
    history: LaunchHistory, names: Names, element: Element, contents: NDArray[Any], instant: Instant
) -> str:
    key = host_address(bytes_of(element, names.arrays))
    return answer(history, names, str(element), in_memory(key, contents, instant))


def type_of_dtype(dtype: np.dtype[Any]) -> PtxType | None:
    if dtype.type is np.void:
        return None
    return next((TYPES[name] for name in _NUMBERS.split() if dtype_of(TYPES[name]) == dtype), None)
