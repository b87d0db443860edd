"""The manual says only what is so.

- A block whose first line is a comment with a file's name, such as `// reverse.cu`, is saved as that file.
- Any other `python` block runs. If it prints, the `text` block right after it is its output.
- In a `console` block, each `$ command` gives the lines after it. Those that begin `(ptxemu) ` are also typed into it.
- A `ptx` block that is a whole module assembles.
- An `sh` block is not run here. It holds only the README's two commands, which `.ci/run` runs, and scripts of `tools/`,
  which must exist, but need a GPU, outside data or minutes. The README's `bat` block is those two commands for Windows.

A page's blocks run in order, in one namespace and one folder that holds a copy of `programs/`. In output, `...` stands
for any text. A block is left out if it needs an extra or a system that is not here, or if it follows
`<!-- needs: gpu -->`.

Links, paths and flags must exist, and what `tools/manual.py` generates must be fresh.
"""

import contextlib
import importlib.util
import io
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

import ptxemu
from ptxemu.cli import main
from tests import extras, systems
from tests.commands import PROGRAMS, start_python
from tools import manual

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PATTERNS = "*.md", "docs/**/*.md", "programs/*.md", "tools/*.md"
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
TOOL = re.compile(r"python (?:-m )?(tools[\w./]+)")
FILE_NAME = re.compile(r"(?://|#) (\w+\.(?:ptx|cu|py))\n")
WHOLE_PROGRAM = re.compile(r" -- |bugs/\w+\.cu")
PROMPT = "(ptxemu) "

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


class Block(NamedTuple):
    language: str
    text: str
    line: int
    needs_gpu: bool
    output: str


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    text, end = read(page), 0
    for match in FENCED.finditer(text):
        needs_gpu = "<!-- needs: gpu -->" in text[end : match.start()]
        after = FENCED.match(text, (end := match.end()) + 1)
        output = after[2] if after and after[1] == "text" else ""
        yield Block(match[1], match[2], text.count("\n", 0, match.start()) + 1, needs_gpu, output)


def matches(shown, actual):
    """Whether `shown` is `actual`, with `...` for what is left out."""

    def tidy(text):
        return systems.native("".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines()))

    pattern = ".*".join(map(re.escape, re.split(r"(?m)^ *\.\.\.\n|\.\.\.", tidy(shown))))
    return re.fullmatch(pattern, tidy(actual), re.DOTALL) is not None


def run_command(line, typed):
    """With no shell, so that it runs on any system."""
    name, *arguments = shlex.split(line)
    # A whole program writes to the real standard output.
    if name == "ptxemu" and not WHOLE_PROGRAM.search(line):
        result = CliRunner().invoke(main, arguments, typed, prog_name="ptxemu", catch_exceptions=False)
        return result.exit_code, result.output
    child = start_python("-m", name, *arguments)
    output = child.communicate()[0]
    return child.returncode, output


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
    assert matches(block.output, printed.getvalue()), printed.getvalue()


def check_shell(line):
    if line.startswith("python3 -m venv"):
        chosen = re.findall(r"^readme_command '?([^'\n]+)", read(ROOT / ".ci/run"), re.MULTILINE)
        assert line in [re.search(f"(?m)^python3 -m venv .*{words}.*", read(README))[0] for words in chosen]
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


def for_windows(line):
    return line.replace("python3", "python").replace(".venv/bin/", ".venv\\Scripts\\").replace("'", '"')


def require_what_it_needs(example):
    if re.search(r"\btorch\b|--ptx-cuda", example):
        extras.require("triton")
    if WHOLE_PROGRAM.search(example):
        systems.require(systems.needs_whole_programs)
    if re.search(r"\.cu\b", example):
        extras.require("cuda")
        if WHOLE_PROGRAM.search(example) or " -G" in example:
            extras.require_host_compiler()


def run_block(block, page, namespace):
    if named := FILE_NAME.match(block.text):
        Path(named[1]).write_text(block.text, encoding="utf-8")
    elif block.language == "python":
        run_python(block, page, namespace)
    elif block.language == "console":
        run_console(block.text)
    elif block.language == "ptx" and ".version" in block.text:
        ptxemu.assemble(block.text)
    elif block.language == "sh":
        for line in block.text.replace("\\\n", "").splitlines():
            check_shell(line)
    elif block.language == "bat":
        assert block.text == for_windows("".join(re.findall(r"(?m)^python3 -m venv .*\n", read(page))))
    else:
        assert block.language in ("text", "ptx", "yaml"), "nothing checks this language"


@each_page
def test_examples(page, scratch, monkeypatch):
    shutil.copytree(PROGRAMS, scratch / "programs")
    monkeypatch.syspath_prepend(scratch)
    namespace, skipped = {"__name__": "example"}, None
    for block in blocks(page):
        try:
            if block.language in ("python", "console"):
                require_what_it_needs(block.text)
            if not block.needs_gpu:
                run_block(block, page, namespace)
        except pytest.skip.Exception as skip:
            skipped = skip
        except Exception as error:
            error.add_note(f"in the block at {page}:{block.line}")
            raise
    if skipped:
        pytest.skip(f"the other examples pass, but {skipped.msg}")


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
    for path in re.findall(r"`((?:ptxemu|tools|tests|programs|docs|grammar|\.ci)/[\w./-]*)`", prose(page)):
        assert (ROOT / path).exists(), path
    for tool in TOOL.findall(read(page)):
        assert importlib.util.find_spec(tool.removesuffix(".py").replace("/", ".")), tool


@each_page
def test_no_two_headings_have_one_anchor(page):
    assert sorted(anchors(page)) == sorted(set(anchors(page)))


def test_the_files_that_the_architecture_names_exist():
    """It gives only as much of a path as the reader needs."""
    present = [path.as_posix() + "/" * path.is_dir() for path in (ROOT / "ptxemu").rglob("*")]
    for name in re.findall(r"`([\w/]+(?:\.py|\.s|/))`", prose(ROOT / "docs/architecture.md")):
        assert (ROOT / name).exists() or any(path.endswith(f"/{name}") for path in present), name


def test_the_pages_that_the_source_names_exist():
    for folder in "ptxemu", "tools", "tests":
        for source in (ROOT / folder).rglob("*.py"):
            for page in re.findall(r"docs/[\w/-]+\.md", read(source)):
                assert (ROOT / page).exists(), source


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\(([^)]+)\)", read(README), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == sorted(set(PAGES) - {README})


def test_what_is_generated_is_fresh():
    assert [page.name for page, _ in manual.stale_pages()] == [], "run `python -m tools.manual`"


def test_the_extras_are_the_declared_ones():
    declared = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"].keys()
    named = re.findall(r"(?:\.|ptxemu)\[([a-z,]+)\]", "".join(map(read, PAGES)))
    assert {name for names in named for name in names.split(",")} <= declared
    table = read(ROOT / "docs/tutorial.md").partition("| Extra |")[2].partition("\n\n")[0]
    assert set(re.findall(r"(?m)^\| `(\w+)`", table)) == declared - {"test", "lint"}


def test_the_flags_are_those_of_the_commands_and_the_plugin():
    def flags(text):
        return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))

    of_plugin = flags(" ".join(re.findall(r'"--ptx-[\w-]+"', read(ROOT / "pytest_ptxemu.py"))))
    of_commands = flags(read(ROOT / "docs/reference/command-line.md").partition("<!-- generated: options -->")[2])
    of_tools = flags("".join(map(read, (ROOT / "tools").rglob("*.py"))))
    of_others = {"--help", "--version", "--no-deps", "--full-trace", "--std", "--generate-line-info"}
    of_others |= {"--extended-lambda", "--expt-relaxed-constexpr"}
    mentioned = flags("".join(map(prose, PAGES)))
    assert mentioned - of_plugin - of_commands - of_tools - of_others == set()
    assert of_plugin <= mentioned
