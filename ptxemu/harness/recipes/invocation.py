"""A recipe matched with its kernel: which text goes to which parameter. No value is read yet."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptxemu.base import shell
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.isa.types import TYPES
from ptxemu.launch.arguments import ADDRESS_BYTES, Parameter
from ptxemu.launch.cpp_types import CppType, parse_type
from ptxemu.launch.kernel import executable_of
from ptxemu.launch.module import Module, rebuilt, source_of
from ptxemu.model.chips import H100, chip_named


class Argument(NamedTuple):
    label: str
    text: str
    folder: Path


class Invocation:
    """`arguments` are in the parameters' order. `labels` has each argument's name, by its parameter's."""

    def __init__(self, module: Module, recipe: Recipe) -> None:
        module = rebuilt(module, recipe.compile_options, recipe.links)
        self.module, self.recipe = module, recipe
        self.kernel = module.kernel(recipe.get("kernel"))
        self.executable = executable_of(self.kernel).compiled_for(chip_named(recipe.get("chip", H100.name)))
        # What cannot run at all is refused before a launch is asked for.
        self.executable.link(fmad=recipe.get("fmad", True))
        self.grid = recipe.get("grid", 1)
        self.block = recipe.get("block", self.executable.function.directives.get("reqntid"))
        parameters, chosen = self.executable.parameters, self._match_arguments()
        missing = [parameter.name for parameter in parameters if parameter not in chosen]
        if missing or self.block is None:
            if not chosen and self.recipe.get("block") is None:
                problem = f"no launch is given for `{self.kernel.name}`"
            else:
                problem = f"no value is given for `{missing[0]}`" if missing else "the launch needs `--block`"
            raise self._with_usage(problem, chosen, parameter=missing[0] if missing else None)
        self.labels = {parameter.name: chosen[parameter].label for parameter in parameters}
        if len(set(self.labels.values())) < len(parameters):
            raise self._with_usage("two arguments have the same name", chosen)
        self.arguments = {parameter: chosen[parameter] for parameter in parameters}

    def _match_arguments(self) -> dict[Parameter, Argument]:
        """Those that name a parameter, or a comment's label, go there. The others fill what is left, in order."""
        parameters = self.executable.parameters
        chosen: dict[Parameter, Argument] = {}
        for values, folder in self.recipe.layers("arg"):
            known = {each.label: parameter for parameter, each in chosen.items()} | {p.name: p for p in parameters}
            taken = [known[each.name] for each in values if each.name in known]
            free = [parameter for parameter in parameters if parameter not in taken]
            unfilled = [parameter for parameter in free if parameter not in chosen]
            if twice := [parameter.name for parameter in taken if taken.count(parameter) > 1]:
                raise LaunchError(f"`{twice[0]}` is given twice", parameter=twice[0])
            strangers = [each for each in values if each.name not in known]
            if len(strangers) > len(free):
                problem = f"`{self.kernel.name}` takes {len(parameters)} arguments, not {len(values)}"
                raise self._with_usage(problem, chosen)
            if len(strangers) == len(unfilled):
                free = unfilled
            elif chosen and len(strangers) < len(free) and (names := [each.name for each in strangers if each.name]):
                # Among overrides, a new name is likelier a slip than a label for the first parameter.
                raise LaunchError(f"no argument is named `{names[0]}`", hint=did_you_mean(names[0], known))
            for name, text in values:
                parameter = known.get(name) or free.pop(0)
                label = name or (chosen[parameter].label if parameter in chosen else parameter.name)
                chosen[parameter] = Argument(label, text, folder)
        return chosen

    def _with_usage(self, problem: str, chosen: dict[Parameter, Argument], parameter: str | None = None) -> LaunchError:
        """An error that lists the parameters, and a command to start from."""
        parameters, module = self.executable.parameters, self.module
        words = ["ptxemu", "run", source_of(module).written.name.replace("<stdin>", "-")]
        words += [word for path in self.recipe.links for word in ("--link", str(path))]
        compiling = self.recipe.compile_options
        words += [f"-D{each}" for each in compiling.defines] + [f"-I{each}" for each in compiling.include]
        words += ["--kernel", self.kernel.name] * (module.kernels != [self.kernel.name])
        for flag, shape in (("--grid", self.grid), ("--block", self.block or 32)):
            words += [flag, ",".join(map(str, np.atleast_1d(shape)))]
        for each in parameters:
            label, text, _ = chosen.get(each, (each.name, _example(each), None))
            words += ["--arg", f"{label}={text}"]
        listed = [f"its parameters are {', '.join(map(str, parameters))}"] * bool(parameters)
        hint = f"edit this command:\n\n    {shell.joined(words)}\n"
        return LaunchError(problem, parameter=parameter, notes=listed, hint=hint)


def _example(parameter: Parameter) -> str:
    """In PTX, pointers and 64-bit integers are declared alike, so without a C++ type this guesses the commoner."""
    if parameter.cpp_type and (example := _typed_example(parse_type(parameter.cpp_type), parameter)):
        return example
    if parameter.is_array:
        return f"u8:{parameter.size}:zeros" if parameter.size > ADDRESS_BYTES else f"0:u{8 * parameter.size}"
    if parameter.type.startswith("f"):
        return "1.0"
    return "f32:1024:zeros" if parameter.size == ADDRESS_BYTES else "32"


def _typed_example(declared: CppType, parameter: Parameter) -> str | None:
    if declared.depth:
        array = f"{declared.element}:1024:zeros" if declared.element else "u8:4096:zeros"
        return {1: array, 2: f"table:{array}"}.get(declared.depth, "null").replace("pred:", "bool:")
    if declared.scalar == "pred":
        return "1"
    if declared.scalar:
        return "1.0" if TYPES[declared.scalar].is_float else "32"
    return None if parameter.is_array else "0"  # It is an enum.
