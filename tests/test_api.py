"""The public API is exactly `__all__`, is all in the manual, and refuses misuse with its own errors."""

import importlib
import inspect
import re
import typing
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.base.errors import FaultKind
from tests.commands import PROGRAMS, SAXPY

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs/reference/library.md").read_text(encoding="utf-8")
MODULES = ["ptxemu", "ptxemu.testing", "ptxemu.testing.strategies", "ptxemu.triton"]
MADE_BY_PTXEMU = {
    "Module",
    "Kernel",
    "Parameter",
    "Report",
    "Result",
    "Stop",
    "Profile",
    "LineProfile",
    "BankConflict",
    "SourcePlace",
}


def entries(module):
    """The names in a module's table, and the pages that they link to."""
    section = REFERENCE.partition(f"## `{module}`\n")[2].partition("\n## ")[0]
    return {name: page or "library.md" for name, page in re.findall(r"\[`(\w+)`\]\(([^#)]*)", section)}


def words_in_code(page):
    text = (ROOT / "docs/reference" / page).read_text(encoding="utf-8")
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {each.name for each in found if each.kind is each.KEYWORD_ONLY or each.default is not each.empty}


def surface(value):
    """Its optional parameters and, for a class, its attributes and those that its methods set."""
    if not inspect.isclass(value):
        return parameters(value)
    names = set() if value.__name__ in MADE_BY_PTXEMU or issubclass(value, Exception) else parameters(value)
    for base in value.__mro__:
        if base.__module__.startswith("ptxemu"):
            names |= {*vars(base), *inspect.get_annotations(base), *re.findall(r"self\.(\w+)", inspect.getsource(base))}
            for name, method in vars(base).items():
                if inspect.isfunction(method) and (name == "__call__" or name[0] != "_"):
                    names |= parameters(method)
    return {name for name in names if name[0] != "_"} - {*dir(Mapping), *dir(Exception)}


@pytest.mark.parametrize("name", MODULES)
def test_the_reference_lists_exactly_the_public_names(name):
    assert sorted(entries(name)) == sorted(importlib.import_module(name).__all__)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_shows_nothing_else(name):
    module = importlib.import_module(name)
    submodules = ["testing", "triton"] if module is ptxemu else []
    assert {each for each in dir(module) if each[0] != "_"} == {*module.__all__, *submodules}


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in MODULES for name in entries(module)])
def test_every_attribute_and_option_is_documented(module, name):
    value = getattr(importlib.import_module(module), name)
    assert {name, *surface(value)} - words_in_code(entries(module)[name]) == set()


def test_every_kind_of_fault_and_environment_variable_is_documented():
    table = REFERENCE.partition("| `kind` |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `([a-z-]+)` \|", table, re.MULTILINE) == list(typing.get_args(FaultKind))
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "ptxemu").rglob("*.py"))
    only_passed_on = {"PYTHONPATH"}
    assert set(re.findall(r'environ\.get\("(\w+)"', source)) - only_passed_on <= words_in_code("library.md")


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        ("ptxemu.load(None)", "`path` must be the path of a file, not None"),
        ("ptxemu.load(SAXPY)", "`ptxemu.assemble` takes text"),
        ("ptxemu.load(PROGRAMS / 'saxpy')", "did you mean `saxpy.ptx`?"),
        ("ptxemu.assemble(PROGRAMS / 'saxpy.ptx')", "`ptxemu.load` takes a path"),
        ("ptxemu.assemble('saxpy.ptx')", "`ptxemu.load` takes a path"),
        ("ptxemu.Module('saxpy.ptx')", "`ptxemu.load`"),
        ("ptxemu.evaluate(None)", "`code` must be PTX text"),
        ("list(ptxemu.read_trace(None))", "`file` must be the path of a trace"),
        ("module.kernel(0)", "`name` must be a string, not 0"),
        ("module.variable(1, 'f4')", "`name` must be a string, not 1"),
        ("kernel(1, 8, args, fmad='false')", "`fmad` must be True or False"),
        ("kernel(1, 8, args, profile='out.txt')", "`profile` must be True or False"),
        ("ptxemu.assemble(SAXPY.replace('.u32 n', '.b8 n[4]')).kernel()(1, 8, args)", "a struct of 4 bytes, not a"),
        ("ptxemu.Debugger(module, 1, 8, args)", "`module.kernel()`"),
        ("ptxemu.Debugger(kernel, 1, 8, args).register(1)", "a register's name"),
        ("ptxemu.testing.explore(module, 1, 8, args)", "`module.kernel()`"),
        ("kernel(1, 8, [8, 2, args[2], np.frombuffer(bytes(32))])", "store to read-only memory"),
    ],
)
def test_misuse_is_explained(misuse, complaint):
    module = ptxemu.assemble(SAXPY)
    names = {"module": module, "kernel": module.kernel(), "args": [8, 2, np.ones(8, "f4"), np.ones(8, "f4")]}
    with pytest.raises(ptxemu.Error, match=re.escape(complaint)):
        eval(misuse, {"ptxemu": ptxemu, "PROGRAMS": PROGRAMS, "SAXPY": SAXPY, "np": np}, names)
