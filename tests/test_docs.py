"""The manual says only what is so.

- A `python` block runs. If it prints, the `text` block right after it is its output.
- In a `console` block, each `$ command` gives the lines after it. Those that begin `(ptxemu) ` are also typed into it.
- A `ptx` block that is a whole module assembles.
- An `sh` block is not run here. It holds only the README's two commands, which `.ci/run` runs; `pip install` of extras,
  which must exist; and scripts of `tools/`, which must exist, but need a GPU, outside data or minutes.

A page's blocks run in order, in one namespace and one folder that holds a copy of `programs/`. In output, `...` stands
for any text. `<!-- needs: cuda -->` marks the rest of a page as needing that extra, and `<!-- needs: gpu -->` marks the
next block alone as needing a GPU.
"""

import contextlib
import importlib.util
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import click
import pytest
from click.testing import CliRunner

import ptxemu
from ptxemu.cli import main
from tests import extras
from tests.commands import PROGRAMS, command

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("programs/**/*.md")), *sorted(ROOT.glob("docs/**/*.md")), ROOT / "tools/README.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
TOOL = re.compile(r"python (?:-m )?(tools[\w./]+)")
PROMPT = "(ptxemu) "

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


class Block(NamedTuple):
    language: str
    text: str
    line: int
    needs: list[str]
    output: str


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    text, end = read(page), 0
    for match in FENCED.finditer(text):
        needs = re.findall(r"<!-- needs: (\w+) -->", text[end : match.start()])
        after = FENCED.match(text, (end := match.end()) + 1)
        output = after[2] if after and after[1] == "text" else ""
        yield Block(match[1], match[2], text.count("\n", 0, match.start()) + 1, needs, output)


def matches(shown, actual):
    """Whether `shown` is `actual`, with `...` for what is left out."""

    def tidy(text):
        return "".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines())

    pattern = ".*".join(map(re.escape, re.split(r"(?m)^ *\.\.\.\n|\.\.\.", tidy(shown))))
    return re.fullmatch(pattern, tidy(actual), re.DOTALL) is not None


def run_command(line, typed):
    # A whole program writes to the real standard output.
    if line.startswith("ptxemu ") and not re.search(r"[|<>;&*$]| -- ", line):
        result = CliRunner().invoke(main, shlex.split(line)[1:], typed, prog_name="ptxemu", catch_exceptions=False)
        return result.exit_code, result.output
    functions = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}\n'
    functions += "".join(f'{name}() {{ python -m {name} "$@"; }}\n' for name in ("ptxemu", "pytest"))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    finished = subprocess.run(["bash", "-c", functions + line], input=typed, text=True, **options)
    return finished.returncode, finished.stdout


def run_console(text):
    before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", text, flags=re.MULTILINE)
    assert not before, "a console block begins with `$ `"
    for line, shown in zip(parts[::2], parts[1::2], strict=True):
        typed = "".join(each.removeprefix(PROMPT) for each in shown.splitlines(True) if each.startswith(PROMPT))
        status, output = run_command(line.replace("\\\n", " "), typed)
        assert matches(shown, output), f"$ {line}\n{output}"
        shows_failure = re.search(r"error|fault|failed|unsupported|traces part", shown)
        assert status == 0 or (shows_failure and status < ptxemu.Error.exit_status), f"$ {line}\n{output}"


def run_python(block, page, namespace):
    # From a file, since Triton and Hypothesis read the source of functions.
    (file := Path(f"{page.stem}_{block.line}.py").resolve()).write_text(block.text, encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(block.text, file, "exec"), namespace)
    assert not printed.getvalue() or matches(block.output, printed.getvalue()), printed.getvalue()


def check_shell(line):
    if line.startswith("python3 -m venv"):
        chosen = re.findall(r"^readme_command '?([^'\n]+)", read(ROOT / ".ci/run"), re.MULTILINE)
        assert line in [re.search(f"(?m)^python3 -m venv .*{words}.*", read(README))[0] for words in chosen]
    elif "pip install" in line:
        declared = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
        assert {name for names in re.findall(r"\[(.*?)\]", line) for name in names.split(",")} <= declared.keys()
    else:
        assert TOOL.match(line), f"nothing checks `{line}`"


@pytest.mark.parametrize(
    ("shown", "actual", "expected"),
    [
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("a ... c\n", "a b c  \n", True),
        ("a\n", "a\nb\n", False),
        ("...\nb\n", "b\nc\n", False),
        ("a.c\n", "abc\n", False),
        ("", "a\n", False),
    ],
)
def test_output_is_compared_exactly_but_for_elisions(shown, actual, expected):
    assert matches(shown, actual) == expected


@each_page
def test_examples(page, scratch, monkeypatch):
    shutil.copytree(PROGRAMS, scratch / "programs")
    monkeypatch.syspath_prepend(scratch)
    namespace = {"__name__": "example"}
    for block in blocks(page):
        if "gpu" in block.needs:
            continue
        for extra in block.needs:
            extras.require(extra)
        try:
            if block.language == "python":
                run_python(block, page, namespace)
            elif block.language == "console":
                run_console(block.text)
            elif block.language == "ptx" and ".version" in block.text:
                ptxemu.assemble(block.text)
            elif block.language == "sh":
                for line in block.text.replace("\\\n", "").splitlines():
                    check_shell(line)
            else:
                assert block.language, "a block names its language"
        except Exception as error:
            error.add_note(f"in the block at {page}:{block.line}")
            raise


def prose(page):
    return FENCED.sub("", read(page))


def links(page):
    return [target for target in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page)) if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_links_and_paths_lead_somewhere(page):
    for target in links(page):
        file, _, anchor = target.partition("#")
        assert (path := page.parent / file if file else page).exists(), target
        assert not anchor or anchor in anchors(path), target
    for path in re.findall(r"`((?:ptxemu|tools|tests|programs|docs|grammar)/[\w./-]*)`", prose(page)):
        assert (ROOT / path).exists(), path
    for tool in TOOL.findall(read(page)):
        assert importlib.util.find_spec(tool.removesuffix(".py").replace("/", ".")), tool


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\(([^)]+)\)", read(README), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == sorted(set(PAGES) - {README})


def test_the_list_of_instructions_is_current():
    page = read(ROOT / "docs/reference/instructions.md")
    assert page == command("isa --markdown").stdout, "run `ptxemu isa --markdown` again"


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_every_command_and_flag_is_documented(name):
    assert f"`ptxemu {name}" in read(ROOT / "docs/reference/command-line.md")
    documented = set(re.findall(r"--[\w-]+|(?<=`)-[A-Z]", "".join(map(read, PAGES))))
    options = main.get_command(click.Context(main), name).params
    assert {flag for each in options for flag in each.opts + each.secondary_opts if flag[0] == "-"} <= documented
