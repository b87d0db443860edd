"""The launches of one file, of which a later one may take an earlier one's buffer as `@name`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ptxemu.base.errors import Error, KernelFault
from ptxemu.harness.recipes.invocation import Invocation
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.harness.recipes.values import Buffers
from ptxemu.launch.module import Module, source_of, storage_of
from ptxemu.runtime.device import Device, using

_REFERENCE = re.compile(r"(?:^|[:+=])@([\w$%.]+)(?<!\.np[yz])(?=\+|$)")


class _Names(NamedTuple):
    """The buffers that a launch names, and those that it takes from earlier launches."""

    own: list[str]
    taken: list[str]


class Pipeline:
    """A launch gets the same buffers whether or not those before it were asked for: what it needs is run first.

    `recipes` are all the file's launches. `outside` are more buffers that any of them may take.
    """

    def __init__(self, module: Module, recipes: Sequence[Recipe]) -> None:
        self.module, self._recipes, self._is_fresh = module, recipes, True
        self.outside: Buffers = {}
        self._places = {recipe.at: index for index, recipe in enumerate(recipes) if recipe.at}
        self._names: dict[int, _Names] = {}
        self._finished: dict[int, Buffers] = {}
        self._faults: dict[int, KernelFault] = {}

    def fresh_module(self) -> Module:
        """Each launch starts from the variables' initial values, so that it means the same when run alone.

        It has a new device too, unless the file passes buffers on, since those may hold pointers.
        """
        was_fresh, self._is_fresh = self._is_fresh, False
        if was_fresh:
            return self.module
        with using(storage_of(self.module).device if any(map(_references, self._recipes)) else Device()):
            return Module(source_of(self.module))

    def set_up(self, recipe: Recipe) -> WrittenLaunch:
        earlier = self.outside | self.buffers_for(recipe)
        return WrittenLaunch(self.fresh_module(), recipe, earlier)

    def buffers_for(self, recipe: Recipe) -> Buffers:
        """Those of earlier launches. If one of these fails, its error is raised."""
        buffers: Buffers = {}
        if recipe.at and _references(recipe):
            for index in self._predecessors(self._places[recipe.at]):
                buffers |= self._results_of(index)
        return buffers

    def record(self, launch: WrittenLaunch, fault: KernelFault | None) -> None:
        """Keep what a launch has computed, in case a later one takes it."""
        if not launch.recipe.at:
            return
        index = self._places[launch.recipe.at]
        if fault and fault.kind != launch.recipe.get("expect_fault"):
            self._faults[index] = fault
        elif any(map(_references, self._recipes[index:])):
            self._finished[index] = launch.buffers

    def _results_of(self, index: int) -> Buffers:
        try:
            if index not in self._finished and index not in self._faults:
                launch = self.set_up(self._recipes[index].without("expect", "profile"))
                self.record(launch, launch.run()[1])
            if index in self._faults:
                raise self._faults[index]
        except Error as error:
            self._blame(error, index)
            raise
        return self._finished[index]

    def _predecessors(self, last: int) -> list[int]:
        """All that share buffers with it, at any remove: one may change a buffer that it knows by another name."""
        if not self._names_in(last).taken:
            return []
        groups: list[set[int]] = []
        for index in range(last + 1):
            joined = {index, *self._sources(index)}
            touched = [group for group in groups if group & joined]
            groups = [group for group in groups if group not in touched] + [joined.union(*touched)]
        return sorted(groups[-1] - {last})

    def _sources(self, index: int) -> Iterable[int]:
        """For each buffer that it takes, the latest launch to name it."""
        for name in self._names_in(index).taken if _references(self._recipes[index]) else ():
            namers = (each for each in reversed(range(index)) if _is_among(name, self._names_in(each).own))
            if (source := next(namers, None)) is not None:
                yield source

    def _names_in(self, index: int) -> _Names:
        if index not in self._names:
            recipe, own, taken = self._recipes[index], list[str](), list[str]()
            arguments = Invocation(self.module, recipe).arguments.values()
            for label, text, _ in arguments:
                taken += [name for name in _REFERENCE.findall(text) if not _is_among(name, own)]
                own.append(label)
            for option in "var", "expect":
                texts = [text for text, _ in recipe.named(option).values()]
                taken += [name for text in texts for name in _REFERENCE.findall(text) if not _is_among(name, own)]
                own += recipe.named("var")
            self._names[index] = _Names(own, taken)
        return self._names[index]

    def _blame(self, error: Error, index: int) -> None:
        at = self._recipes[index].at
        note = f"this is in launch {index + 1}, from line {at and at.line}, whose buffers a later launch takes"
        error.notes += [note] * (note not in error.notes)


def _references(recipe: Recipe) -> list[str]:
    """Every name that follows an `@`. A capture has those buffers by itself."""
    if recipe.manifest:
        return []
    values = [each for name in ("arg", "var", "expect") for layer, _ in recipe.layers(name) for each in layer]
    return [name for each in values for name in _REFERENCE.findall(each.text)]


def _is_among(name: str, labels: Iterable[str]) -> bool:
    """`p.data` is a buffer inside the argument `p`."""
    return any(name == label or name.startswith(f"{label}.") for label in labels)
