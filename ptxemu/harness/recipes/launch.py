"""A recipe made real: its kernel, its arguments and what is expected of it."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import KernelFault, LaunchError, did_you_mean
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import Runner
from ptxemu.harness.comparison import Tolerance, describe_mismatch
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.elements import converted
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.harness.recipes.values import ValueReader
from ptxemu.isa.dtypes import dtype_of_variable
from ptxemu.launch.arguments import ADDRESS_BYTES, Parameter
from ptxemu.launch.kernel import executable_of
from ptxemu.launch.module import Module, link, source_of, storage_of
from ptxemu.launch.preparation import Options, prepare
from ptxemu.model.chips import H100, chip_named
from ptxemu.observers.sanitizer.options import KINDS, Checks


class _Argument(NamedTuple):
    label: str
    text: str
    folder: Path


class WrittenLaunch:
    """Making it reads every value, so that all bad input is refused before the kernel runs.

    `buffers` are its arrays and the module's variables, by name. `before` are their values at the start.
    `labels` has each argument's name, by its parameter's.
    """

    def __init__(self, module: Module, recipe: Recipe) -> None:
        module = link([module, *recipe.links]) if recipe.links else module
        self.module, self.recipe = module, recipe
        self.kernel = module.kernel(recipe.get("kernel"))
        self.executable = executable_of(self.kernel).compiled_for(chip_named(recipe.get("chip", H100.name)))
        self.executable.link()  # What cannot run at all is refused before a launch is asked for.
        self.notes: list[str] = []
        self.files_read: list[Path] = []
        self.buffers: dict[str, NDArray[Any]] = {}
        self.grid = recipe.get("grid", 1)
        self.block = recipe.get("block", self.executable.function.directives.get("reqntid"))
        self.args = self._read_arguments()
        self._set_variables()
        self._tolerance = Tolerance(recipe.get("rtol"), recipe.get("atol"), recipe.get("ulps"))
        self._expected = {name: self._expectation(name, *value) for name, value in recipe.named("expect").items()}
        self.before = {name: buffer.copy() for name, buffer in self.buffers.items()}

    @property
    def keywords(self) -> dict[str, Any]:
        """The options for the library."""
        get = self.recipe.get
        keywords = options.given({each.name: get(each.name) for each in options.KEYWORDS})
        if get("sanitize", any(get(each.name) for each in options.CHECKS)):
            keywords["sanitize"] = Checks(
                kinds=get("check", KINDS), ignore_lines=get("ignore_line", ()), keep_going=get("keep_going", False)
            )
        return keywords

    def prepare(self, observers: Sequence[Observer] = (), **keywords: Any) -> Runner:
        """`keywords` are added to the recipe's."""
        return prepare(
            self.executable, self.grid, self.block, self.args, Options(**self.keywords | keywords), observers
        )

    def buffer(self, name: str) -> NDArray[Any]:
        """An argument by its label or its parameter's name, or else a variable as it is declared."""
        if (label := self.labels.get(name, name)) in self.buffers:
            return self.buffers[label]
        variables = {variable.name: variable for variable in storage_of(self.module).contents}
        if name not in variables:
            known = [*self.buffers, *variables]
            notes = [f"the buffers are {', '.join(self.buffers)}"] * bool(self.buffers)
            raise LaunchError(f"no buffer or variable is named `{name}`", hint=did_you_mean(name, known), notes=notes)
        return self.module.variable(name, dtype_of_variable(variables[name].type))

    def changed(self) -> list[str]:
        return [name for name, before in self.before.items() if not _same_bytes(before, self.buffers[name])]

    def failures(self, fault: KernelFault | None) -> list[str]:
        """How the finished launch fell short of the recipe. A fault that was not expected is raised."""
        kind = self.recipe.get("expect_fault")
        if fault and fault.kind != kind:
            fault.notes += [f"the launch expects fault[{kind}]"] * bool(kind)
            raise fault
        failures = []
        if kind and not fault:
            unchecked = ", with the sanitizer off" if kind in KINDS and "sanitize" not in self.keywords else ""
            failures.append(f"the launch expects fault[{kind}], but the kernel finished{unchecked}")
        for name, (actual, expected) in self._expected.items():
            before = self.before.get(self.labels.get(name, name))
            if mismatch := describe_mismatch(actual, expected, self._tolerance, before=before):
                failures.append(f"`{name}` is not as expected: {mismatch}")
        return failures

    def _reader(self, folder: Path, buffers: dict[str, NDArray[Any]]) -> ValueReader:
        return ValueReader(folder, self.notes.append, buffers, self.files_read)

    def _read_arguments(self) -> list[Any]:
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
        args = []
        for parameter in parameters:
            label, text, folder = chosen[parameter]
            with _blaming(f"--arg {label}", parameter.name):
                value = self._reader(folder, self.buffers).read(text, label)
            # A struct or array that is passed by value may be written as an array.
            by_value = isinstance(value, np.ndarray) and value.nbytes == parameter.size > ADDRESS_BYTES
            args.append(value.tobytes() if by_value else value)
        return args

    def _match_arguments(self) -> dict[Parameter, _Argument]:
        """Those that name a parameter, or a comment's label, go there. The others fill what is left, in order."""
        parameters = self.executable.parameters
        chosen: dict[Parameter, _Argument] = {}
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
                chosen[parameter] = _Argument(label, text, folder)
        return chosen

    def _with_usage(
        self, problem: str, chosen: dict[Parameter, _Argument], parameter: str | None = None
    ) -> LaunchError:
        """An error that lists the parameters, and a command to start from."""
        parameters, module = self.executable.parameters, self.module
        words = ["ptxemu", "run", source_of(module).written.name.replace("<stdin>", "-")]
        words += [word for path in self.recipe.links for word in ("--link", str(path))]
        words += ["--kernel", self.kernel.name] * (module.kernels != [self.kernel.name])
        for flag, shape in (("--grid", self.grid), ("--block", self.block or 32)):
            words += [flag, ",".join(map(str, np.atleast_1d(shape)))]
        for each in parameters:
            label, text, _ = chosen.get(each, (each.name, _example(each), None))
            words += ["--arg", f"{label}={text}"]
        listed = [f"its parameters are {', '.join(map(str, parameters))}"] * bool(parameters)
        hint = f"edit this command:\n\n    {shlex.join(words)}\n"
        return LaunchError(problem, parameter=parameter, notes=listed, hint=hint)

    def _set_variables(self) -> None:
        for name, (text, folder) in self.recipe.named("var").items():
            with _blaming(f"--var {name}"):
                contents = self.module.variable(name, np.uint8)
                value = self._reader(folder, {}).read(text, name)
                if isinstance(value, int | float) and not isinstance(value, np.generic):
                    declared = self.buffer(name)
                    value = np.full(declared.shape, converted([value], declared.dtype)[0])
                if not isinstance(value, np.ndarray | np.generic):
                    raise LaunchError("a variable takes a number or an array")
                if value.nbytes != contents.nbytes:
                    raise LaunchError(f"the variable is {contents.nbytes} bytes, but the value is {value.nbytes}")
                contents[:] = np.frombuffer(value.tobytes(), np.uint8)
                self.buffers.setdefault(name, contents.view(value.dtype).reshape(value.shape or 1))

    def _expectation(self, name: str, text: str, folder: Path) -> tuple[NDArray[Any], NDArray[Any]]:
        with _blaming(f"--expect {name}"):
            actual, value = self.buffer(name), self._reader(folder, dict(self.buffers)).read(text, name)
            if not isinstance(value, np.ndarray | np.generic | int | float):
                raise LaunchError("only a number or an array can be expected")
            if isinstance(value, int) and not -(1 << 63) <= value < (1 << 64):
                value = converted([value], actual.dtype)[0]
            expected = np.array(value)
            # Compilers declare variables as bytes, and .npy files hold bf16 and fp8 as bytes, so these have no type.
            is_variable = self.labels.get(name, name) not in self.buffers
            is_typed = isinstance(value, np.ndarray | np.generic) and actual.nbytes % expected.itemsize == 0
            if is_typed and (is_variable or (actual.dtype.kind == "V" and actual.dtype.type is np.void)):
                actual = actual.view(expected.dtype) if actual.itemsize == expected.itemsize or is_variable else actual
            return actual, expected


def _example(parameter: Parameter) -> str:
    """Compilers declare pointers and 64-bit integers alike, so guess the commoner."""
    if parameter.is_array:
        return f"u8:{parameter.size}:zeros" if parameter.size > ADDRESS_BYTES else f"0:u{8 * parameter.size}"
    if parameter.type.startswith("f"):
        return "1.0"
    return "f32:1024:zeros" if parameter.size == ADDRESS_BYTES else "32"


def _same_bytes(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return bool(np.array_equal(first.reshape(-1).view(np.uint8), second.reshape(-1).view(np.uint8)))


@contextlib.contextmanager
def _blaming(option: str, parameter: str | None = None) -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        raise LaunchError(
            f"{option}: {error.message}", parameter=parameter, hint=error.hint, notes=error.notes
        ) from None
    except MemoryError:
        raise LaunchError(f"{option}: there is not enough memory for it", parameter=parameter) from None
