"""A recipe made real: its kernel, its arguments and what is expected of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import KernelFault, LaunchError, did_you_mean
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import Runner
from ptxemu.harness.comparison import Tolerance, describe_mismatch
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.elements import converted
from ptxemu.harness.recipes.invocation import Invocation
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.harness.recipes.values import Buffers, ValueReader
from ptxemu.isa.dtypes import dtype_of_variable
from ptxemu.launch.arguments import ADDRESS_BYTES
from ptxemu.launch.family import LaunchFamily
from ptxemu.launch.given import Given
from ptxemu.launch.module import Module, source_of, storage_of
from ptxemu.launch.preparation import Options, give, prepare
from ptxemu.observers.sanitizer.options import KINDS, ONLY_WHEN_NAMED, Checks, kinds_meant
from ptxemu.runtime.execution import Execution

if TYPE_CHECKING:
    from ptxemu.harness.recipes.captures import OpenCapture
    from ptxemu.observers.profile.table import KernelProfile


class WrittenLaunch(Invocation):
    """Making it reads every value, so that all bad input is refused before the kernel runs.

    `buffers` are its arrays and the module's variables, by name. `before` are their values at the start.
    `earlier` are the buffers of earlier launches, which `@name` may take.
    """

    def __init__(self, module: Module, recipe: Recipe, earlier: Buffers | None = None) -> None:
        self._file = source_of(module).written.name
        self.capture = _open_capture(module, recipe)
        super().__init__(self.capture.module if self.capture else module, recipe)
        self.notes: list[str] = []
        self.files_read: list[Path] = [*self.capture.files_read] if self.capture else []
        self.buffers: Buffers = {**self.capture.buffers} if self.capture else {}
        self._earlier = earlier or {}
        self.args = self._read_arguments()
        self._set_variables()
        self._tolerance = Tolerance(recipe.get("rtol"), recipe.get("atol"), recipe.get("ulps"))
        _check_expectations(recipe)
        self._expected = {name: self._expectation(name, *value) for name, value in recipe.named("expect").items()}
        self.before = {name: buffer.copy() for name, buffer in self.buffers.items()}

    @property
    def keywords(self) -> dict[str, Any]:
        """The options for the library."""
        get = self.recipe.get
        keywords = options.given({each.name: get(each.name) for each in options.KEYWORDS})
        if get("sanitize", any(get(each.name) for each in options.CHECKS)):
            keywords["sanitize"] = Checks(
                kinds=kinds_meant(get("check", ()), KINDS, sanitizes=get("sanitize", False)),
                ignore_lines=get("ignore_line", ()),
                keep_going=get("keep_going", False),
            )
        return keywords | options.given({"capture": get("capture")})

    def given(self) -> Given:
        """The arguments as the device has them, with their arrays named as the launch names them."""
        given = give(self.executable, self.args, Options(**self.keywords))
        given.arrays = [*self.buffers.items()]
        given.allocations |= self.capture.pointed_to_by(given.window) if self.capture else {}
        return given

    def prepare(self, observers: Sequence[Observer] = (), given: Given | None = None, **keywords: Any) -> Runner:
        """`keywords` are added to the recipe's."""
        chosen = Options(**self.keywords | keywords)
        runner = prepare(self.executable, self.grid, self.block, given or self.given(), chosen, observers)
        if self.capture and chosen.trace is None and not chosen.profile:
            (family := LaunchFamily(self.executable, chosen)).adopt(runner.execution)
            runner.on_end.append(lambda error: None if error else family.run_descendants(runner.execution))
        return runner

    def run(self) -> tuple[Execution, KernelFault | None]:
        runner = self.prepare()
        try:
            with runner:
                runner.run()
        except KernelFault as fault:
            return runner.execution, fault
        return runner.execution, None

    def profiles(self, execution: Execution) -> list[KernelProfile] | None:
        """What a launch that has ended counted, if it was asked to."""
        if not self.recipe.get("profile"):
            return None
        from ptxemu.observers.profile.counting import kernel_profile

        return [kernel_profile(execution)]

    def buffer(self, name: str) -> NDArray[Any]:
        """An argument by its label or its parameter's name, or else a variable as it is declared."""
        if (label := self.labels.get(name, name)) in self.buffers:
            return self.buffers[label]
        variables = storage_of(self.module).variables
        if name not in variables:
            known = [*self.buffers, *variables]
            notes = [f"the buffers are {', '.join(self.buffers)}"] * bool(self.buffers)
            raise LaunchError(f"no buffer or variable is named `{name}`", hint=did_you_mean(name, known), notes=notes)
        return self.module.variable(name, dtype_of_variable(variables[name].type))

    def changed(self) -> list[str]:
        return [name for name, before in self.before.items() if not _same_bytes(before, self.buffers[name])]

    def failures(self, fault: KernelFault | None) -> list[str]:
        return [failure for failure in self.verdicts(fault).values() if failure]

    def verdicts(self, fault: KernelFault | None) -> dict[str, str | None]:
        """For each expectation, how the finished launch fell short of it. A fault that was not expected is raised."""
        kind = self.recipe.get("expect_fault")
        if fault and fault.kind != kind:
            fault.notes += [f"the launch expects fault[{kind}]"] * bool(kind)
            raise fault
        verdicts: dict[str, str | None] = {}
        if kind:
            verdicts[f"fault[{kind}]"] = None if fault else self._missing_fault(kind)
        return verdicts | {name: self._mismatch(name, *pair) for name, pair in self._expected.items()}

    def _missing_fault(self, kind: str) -> str:
        problem = f"the launch expects fault[{kind}], but the kernel finished"
        if kind in ONLY_WHEN_NAMED and kind not in self.recipe.get("check", ()):
            return f"{problem}, without `--check {kind}`"
        return f"{problem}, with the sanitizer off" if kind in KINDS and "sanitize" not in self.keywords else problem

    def _mismatch(self, name: str, actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
        mismatch = describe_mismatch(
            actual,
            expected,
            self._tolerance,
            before=self.before.get(self.labels.get(name, name)),
            sanitizer=None if "sanitize" in self.keywords else "--sanitize",
            explain=functools.partial(self._how_to_ask, name, actual),
        )
        return mismatch and f"`{name}` is not as expected: {mismatch}"

    def _how_to_ask(self, name: str, actual: NDArray[Any], flat: int) -> str | None:
        """A variable may have been compared as another type than `why` takes it for."""
        from ptxemu.harness.recipes.asking import why_command
        from ptxemu.launch.naming import as_declared

        if (name := self.labels.get(name, name)) in self.buffers:
            array = self.buffers[name]
        else:
            name, array = next(as_declared(*x) for x in storage_of(self.module).contents.items() if x[0].name == name)
        index = np.unravel_index(flat * actual.itemsize // array.itemsize, array.shape)
        command = why_command(self._file, self.recipe, f"{name}[{','.join(map(str, index))}]" if index else name)
        return command and f"to see where the first came from, run: {command}"

    def _reader(self, folder: Path, buffers: Buffers) -> ValueReader:
        return ValueReader(folder, self.notes.append, buffers, self.files_read, self._earlier)

    def _read_arguments(self) -> list[Any]:
        args = []
        for parameter, (label, text, folder) in self.arguments.items():
            with _blaming(f"--arg {label}", parameter.name):
                value = self._reader(folder, self.buffers).read(text, label)
            if self.capture:
                value = self.capture.as_argument(value)
            # A struct or array that is passed by value may be written as an array.
            by_value = isinstance(value, np.ndarray) and value.nbytes == parameter.size > ADDRESS_BYTES
            args.append(value.tobytes() if by_value else value)
        return args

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
            if is_typed and (is_variable or (actual.dtype.type is np.void and actual.itemsize == expected.itemsize)):
                actual = actual.view(expected.dtype)
            return actual, expected


def _open_capture(module: Module, recipe: Recipe) -> OpenCapture | None:
    if not recipe.manifest:
        return None
    from ptxemu.harness.recipes.captures import OpenCapture

    if recipe.links:
        raise LaunchError("a capture has been linked already, so it takes no `--link`")
    return OpenCapture(source_of(module), recipe.manifest)


def _check_expectations(recipe: Recipe) -> None:
    """Of two for one buffer, the first would be lost in silence. A flag may still override a comment."""
    for values, _ in recipe.layers("expect"):
        first: dict[str, str] = {}
        for name, text in values:
            if first.setdefault(name, text) != text:
                raise LaunchError(f"one launch expects two values of `{name}`: `{first[name]}` and `{text}`")


def _same_bytes(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return bool(np.array_equal(first.ravel().view(np.uint8), second.ravel().view(np.uint8)))


@contextlib.contextmanager
def _blaming(option: str, parameter: str | None = None) -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        message = f"{option}: {error.message}"
        raise LaunchError(message, parameter=parameter, hint=error.hint, notes=error.notes) from None
    except MemoryError:
        raise LaunchError(f"{option}: there is not enough memory for it", parameter=parameter) from None
