"""`texture:ARRAY[+ARRAY...][+OPTION=VALUE...]` and `surface:ARRAY[+channels=N]`, with the library's options."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.harness.recipes.elements import parse_number
from ptxemu.launch.textures import Surface, Texture

if TYPE_CHECKING:
    from ptxemu.harness.recipes.values import ValueReader


def read_texture(reader: ValueReader, text: str, label: str) -> Texture:
    """Several arrays are mip levels. The first is the buffer `label`, and the next `label.1`."""
    levels, options = _arrays_and_options(reader, text, label, Texture)
    return Texture(levels, **options)


def read_surface(reader: ValueReader, text: str, label: str) -> Surface:
    arrays, options = _arrays_and_options(reader, text, label, Surface)
    if len(arrays) != 1:
        raise LaunchError(f"a surface is one array, not {len(arrays)}")
    return Surface(arrays[0], **options)


def _arrays_and_options(reader: ValueReader, text: str, label: str, kind: type) -> tuple[list[Any], dict[str, Any]]:
    known = [name for name, each in inspect.signature(kind).parameters.items() if each.kind is each.KEYWORD_ONLY]
    arrays: list[Any] = []
    options: dict[str, Any] = {}
    for name, value in reader.parts(text):
        if name in options:
            raise LaunchError(f"`{name}` is given twice")
        if name in known:
            words = [_word(word) for word in value.split(",")]
            options[name] = words if len(words) > 1 else words[0]
        elif name:
            raise LaunchError(f"a {kind.__name__.lower()} has no option `{name}`", hint=did_you_mean(name, known))
        elif value in known:
            options[value] = True
        else:
            arrays.append(reader.buffer(value, f"{label}.{len(arrays)}" if arrays else label))
    return arrays, options


def _word(text: str) -> Any:
    number = parse_number(text)
    return {"true": True, "false": False}.get(text.lower(), text) if number is None else number
