"""The four ways in which a use of ptxemu fails, and how each is worded."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, TypeVar

from ptxemu.base.inlining import place_of_line
from ptxemu.base.places import SourcePlace, call_notes
from ptxemu.base.source import Position, Source, excerpt, printable

FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "race",
    "uninitialized",
    "async-hazard",
    "divergence",
    "deadlock",
    "trap",
    "assert",
    "stack-overflow",
    "step-limit",
    "output-limit",
    "invalid-operand",
    "invalid-call",
    "invalid-free",
    "invalid-handle",
    "leak",
    "nan",
    "configuration",
    "gpu",
]

_ErrorT = TypeVar("_ErrorT", bound="Error")


class Error(Exception):
    """Base of every error. `str(error)` is the whole report; `message` is its cause alone."""

    exit_status: ClassVar[int] = 5
    _title: ClassVar[str] = "error"
    source: SourcePlace | None = None
    """The line of CUDA C++ or Python that the PTX at `line` was compiled from."""
    _lead: SourcePlace | None = None
    """What the report begins with in place of the PTX, for a user who never saw that."""

    def __init__(
        self, message: str, at: Position | None = None, *, hint: str | None = None, notes: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.line = at.line if at else None
        self.column = at.column if at else None
        self.hint = hint
        self.notes = list(notes)
        self.file: str | None = None
        self._excerpt: str | None = None

    def _heading(self) -> str:
        return self._title

    def _parts(self) -> tuple[str, str, str | None]:
        """Its place, its heading, and the line at that place with a caret."""
        where = self._lead[:3] if self._lead else (self.file, self.line, self.column)
        return ":".join(str(part) for part in where if part is not None), self._heading(), self._excerpt

    def __str__(self) -> str:
        place, heading, excerpt = self._parts()
        margin = " " * len(str((self._lead.line if self._lead else self.line) or ""))
        lines = [f"{place}{': ' if place else ''}{heading}: {self.message}"]
        lines += [excerpt] if excerpt else []
        lines += [f"{margin} = {note}".replace("\n", f"\n{margin}   ") for note in self.notes]
        lines += [f"{margin} = hint: {self.hint}"] if self.hint else []
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        from ptxemu.base.markup import inline

        return inline("error.html", errors=with_others(self), printed=getattr(self, "stdout", ""))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("\n\n".join(map(str, with_others(self))))

    def _render_traceback_(self) -> list[str]:
        """What IPython shows when it is raised."""
        return [*users_frames(self), "\n\n".join(map(str, with_others(self)))]

    def __reduce__(self) -> tuple[Any, ...]:
        return Exception.__new__, (type(self), *self.args), self.__dict__


class KernelFault(Error):
    """The kernel did something wrong. `lanes` are the guilty threads of `warp` in `block`; `stdout` was printed."""

    exit_status = 1
    others: Sequence["KernelFault"] = ()
    """The later faults of a launch that was told to keep going."""
    other_line: int | None = None
    """The other access of a race or hazard, or where an uninitialised value came from."""
    other_file: str | None = None
    other_source: SourcePlace | None = None
    report: Any = None
    """With `report=True`, a `Report` of the launch up to here."""

    def __init__(
        self,
        kind: FaultKind,
        message: str,
        at: Position | None = None,
        *,
        block: tuple[int, int, int] | None = None,
        warp: int | None = None,
        lanes: Sequence[int] = (),
        hint: str | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__(message, at, hint=hint, notes=notes)
        self.kind = kind
        self.block = block
        self.warp = warp
        self.lanes = tuple(lanes)
        self.stdout = ""

    def _heading(self) -> str:
        return f"fault[{self.kind}]"


class Caution(str):
    """The text of a warning of the sanitizer's, with the `finding` that it tells of."""

    finding: KernelFault


def caution_of(finding: KernelFault) -> Caution:
    caution = Caution(str(finding).replace(f"fault[{finding.kind}]", "warning", 1))
    caution.finding = finding
    return caution


class LaunchError(Error):
    """A launch's shape or arguments are wrong. It names the `parameter` or the `limit` at fault, if there is one."""

    exit_status = 2

    def __init__(
        self,
        message: str,
        *,
        parameter: str | None = None,
        limit: str | None = None,
        hint: str | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__(message, hint=hint, notes=notes)
        self.parameter = parameter
        self.limit = limit


class AssemblyError(Error):
    """The PTX is invalid. This is the first error of the file; `others` holds the independent ones after it."""

    exit_status = 3
    others: Sequence["AssemblyError"] = ()


class UnsupportedError(Error):
    """The PTX is valid, but uses a `feature` that ptxemu cannot run."""

    exit_status = 4
    _title = "unsupported"

    def __init__(self, feature: str, at: Position | None = None, *, hint: str | None = None) -> None:
        super().__init__(f"ptxemu cannot run {feature}", at, hint=hint)
        self.feature = feature


def located(error: _ErrorT, source: Source) -> _ErrorT:
    """Attach the file's name and the offending line, unless it has them."""
    if error.file is not None:
        return error
    error.file = source.name
    if error.line is None:
        return error
    is_fault = isinstance(error, KernelFault)  # It has its place already, from the calls that were in progress.
    if source.is_generated and not is_fault and (place := place_of_line(source, error.line)):
        ptx = f"the PTX is `{' '.join(source.line(error.line).split())[:200]}`, on its line {error.line}"
        error.source, error.notes = place, [*call_notes(place), ptx, *error.notes]
    if source.is_generated and error.source:
        error._lead, error._excerpt = error.source, _excerpt_of(error.source)  # noqa: SLF001
    else:
        error._excerpt = source.excerpt(Position(error.line, error.column or 1))  # noqa: SLF001
    return error


def _excerpt_of(place: SourcePlace) -> str | None:
    indent = len(place.text) - len(place.text.lstrip())
    return excerpt(place.text, Position(place.line, max(place.column or 0, indent + 1))) if place.text else None


def first_of(errors: Sequence[AssemblyError]) -> AssemblyError | None:
    """The first, if there is any, carrying the others."""
    if not errors:
        return None
    errors[0].others = list(errors[1:])
    return errors[0]


def with_others(error: Error) -> list[Error]:
    """The error, and any that were found along with it."""
    return [error, *(error.others if isinstance(error, AssemblyError | KernelFault) else ())]


def users_frames(error: BaseException) -> list[str]:
    """The Python that called ptxemu, without IPython's own."""
    import traceback

    pairs = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if (package := frame.f_globals.get("__name__", "").partition(".")[0]) == "ptxemu":
            break
        if package != "IPython":
            pairs.append((frame, line))
    frames = [each for each in traceback.StackSummary.extract(iter(pairs)) if "run_cell_magic" not in (each.line or "")]
    return [printable(text.rstrip()) for text in traceback.format_list(frames)]


def did_you_mean(word: str, candidates: Iterable[str]) -> str | None:
    """A hint that names the candidate nearest to a misspelt word, if any is near."""
    nearest = near_words(word, candidates, most=1)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def near_words(word: str, candidates: Iterable[str], *, most: int) -> list[str]:
    """Nearest first. Case does not count."""
    by_folded_case = {candidate.lower(): candidate for candidate in candidates}
    return [by_folded_case[each] for each in difflib.get_close_matches(word.lower()[:200], by_folded_case, most)]
