"""The options that describe a launch. One that is left out is None or empty, so that flags can override comments."""

import re
from typing import Any, NamedTuple, get_args

import click

from ptxemu.base.errors import FaultKind
from ptxemu.observers.sanitizer.options import NAMEABLE_KINDS, is_line


class Assignment(NamedTuple):
    """`NAME=TEXT`. The name is empty if it was left out."""

    name: str
    text: str

    @classmethod
    def parse(cls, word: str) -> "Assignment":
        match = re.fullmatch(r"((?:\w+::)*[\w$%.]+)=(.*)", word, re.DOTALL)
        return cls(match[1], match[2]) if match else cls("", word)


class NamedType(click.ParamType[Assignment]):
    name = "NAME=VALUE"

    def __init__(self, *, needs_name: bool = True) -> None:
        self._needs_name = needs_name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Assignment:
        named = Assignment.parse(value)
        if not named.text or (self._needs_name and not named.name):
            self.fail(f"`{value}` is not {param.metavar if param else self.name}", param, ctx)
        return named


class _ShapeType(click.ParamType[tuple[int, ...]]):
    name = "X[,Y[,Z]]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        if not re.fullmatch(r"\d{1,20}([,x]\d{1,20}){0,2}", value):
            self.fail(f"`{value}` is not one to three sizes, such as 256, 16,16 or 16x16", param, ctx)
        return tuple(map(int, re.split("[,x]", value)))


class _LineType(click.ParamType[int | str]):
    name = "[FILE:]N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | str:
        line: int | str = value if is_line(value) else click.IntRange(1).convert(value, param, ctx)
        return line


def option(declaration: str, help: str, **attributes: Any) -> click.Option:
    return click.Option(declaration.split(), help=help, default=None, **attributes)


def _pairs(declaration: str, help: str, metavar: str = "NAME=VALUE") -> click.Option:
    return option(declaration, help, multiple=True, metavar=metavar, type=NamedType(needs_name=metavar[0] != "["))


# How the module is made.
BUILDING = [
    option("--link", "Link with this PTX or CUDA file; may be repeated.", multiple=True, metavar="FILE"),
    option("-D --define", "Define a macro for CUDA C++; may be repeated.", multiple=True, metavar="NAME[=TEXT]"),
    option("-I --include", "Look for headers in this folder; may be repeated.", multiple=True, metavar="FOLDER"),
    option("-G --debug", "Compile CUDA C++ without optimizing it.", is_flag=True),
]
FMAD = option(
    "--fmad/--no-fmad", "Contract mul and add into fma as ptxas does, which is the default, or run as written."
)

# What to run, and on what.
SUBJECT = [
    *BUILDING,
    option("--kernel", "The kernel, if the file has several.", metavar="NAME"),
    option("--grid", "Blocks in the grid; 1 by default.", type=_ShapeType()),
    option("--block", "Threads in a block.", type=_ShapeType()),
    _pairs("--arg", "An argument, matched by name, else by position.", "[NAME=]VALUE"),
    _pairs("--var", "Set a .global or .const variable before the launch."),
    option("--captured", "Start from the memory that a capture's manifest describes.", metavar="FILE", hidden=True),
]

# Each of these goes to the library as the keyword of its name.
KEYWORDS = [
    option("--shared-mem", "Bytes of dynamic shared memory for each block.", type=int, metavar="BYTES"),
    option("--cluster", "Blocks in a cluster.", type=_ShapeType()),
    option("--cooperative", "Keep all blocks resident, so that the grid can synchronize.", is_flag=True),
    option("--profile", "Count executions, divergence, bank conflicts and sectors by line.", is_flag=True),
    option("--chip", "The GPU to be; h100 by default.", metavar="NAME"),
    FMAD,
    option("--threads", "Use at most this many host threads.", type=int, metavar="N"),
    option(
        "--seed",
        "Pick another legal behaviour: the order of warps, their splits, and stale loads.",
        type=int,
        metavar="N",
    ),
    option("--max-steps", "Fault after this many warp instructions.", type=int, metavar="N"),
]

SANITIZE = option("--sanitize/--no-sanitize", "Find races, uninitialised values and asynchronous hazards.")

IGNORE_LINE = option(
    "--ignore-line",
    "Sanitize, but report nothing that involves this line; may be repeated.",
    type=_LineType(),
    multiple=True,
)
# Any of these turns the sanitizer on, unless `--no-sanitize` is given.
CHECKS = [
    SANITIZE,
    option(
        "--check", "Sanitize for only this kind; may be repeated.", type=click.Choice(NAMEABLE_KINDS), multiple=True
    ),
    IGNORE_LINE,
    option("--keep-going", "Sanitize, and list every distinct fault at the end.", is_flag=True),
]

# What should come of the launch.
EXPECTATIONS = [
    _pairs("--expect", "Fail unless a buffer or variable ends with this value."),
    option("--rtol", "Let --expect allow this relative error.", type=float, metavar="X"),
    option("--atol", "Let --expect allow this absolute error.", type=float, metavar="X"),
    option("--ulps", "Let --expect allow this many units in the last place.", type=int, metavar="N"),
    option(
        "--expect-fault",
        "Fail unless the kernel faults in this way, such as out-of-bounds.",
        type=click.Choice(get_args(FaultKind)),
        metavar="KIND",
    ),
]

TOLERANCES = "rtol", "atol", "ulps"

OUTPUTS = [
    option("--print", "Show a buffer or variable in full.", multiple=True, metavar="NAME"),
    _pairs("--save", "Write a buffer or variable: as .npy, .npz, .csv, .tsv or .txt, or else raw.", "NAME=FILE"),
    option("--capture", "Write the launch, as it starts, to a folder that runs by itself.", metavar="FOLDER"),
]

ALL = [*SUBJECT, *KEYWORDS, *CHECKS, *EXPECTATIONS, *OUTPUTS]

FOR_REPLAYS = [*SUBJECT, *(each for each in KEYWORDS if each.name != "profile")]
"""All that decides what a launch computes."""

# These say how kernels are run, not what is launched. So they hold too for a launch that is run only for its buffers.
SETTINGS = frozenset({"chip", "fmad", "threads", "seed", "max_steps", *(each.name for each in BUILDING + CHECKS)})

# These name files to write, so a comment may not give them.
WRITING = frozenset({"save", "trace", "report", "capture"})


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Those of click's values whose options were present."""
    return {name: value for name, value in values.items() if value is not None and value != ()}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
