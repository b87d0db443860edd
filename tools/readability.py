"""The rules of the source that neither Ruff nor import-linter can state. `python -m tools.readability` checks them."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[1] / "ptxemu"
_BITWISE = ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor
_EMITTED = {"Value", "Lanes", "Warp", "WatchedWarp", "Variable", "when", "where", "routine", "call_python", "constant"}
_WATCHERS = ("observers",), ("debugger",), ("engine",)
# These are only ever written as `nodes.Name`.
_QUALIFIED = _PACKAGE / "syntax" / "nodes.py"


def bare_operands(text: str) -> Iterator[ast.expr]:
    """Operands that lean on the precedence of a shift or a mask, which is not the same in Python as in C."""
    lines = text.encode().split(b"\n")

    def is_bracketed(node: ast.expr) -> bool:
        before = b"".join(
            [*lines[max(node.lineno - 2, 0) : node.lineno - 1], lines[node.lineno - 1][: node.col_offset]]
        )
        last = node.end_lineno or node.lineno
        after = b"".join([lines[last - 1][node.end_col_offset :], *lines[last : last + 1]])
        return before.rstrip().endswith(b"(") and after.lstrip().startswith(b")")

    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Compare):
            operands = [each for each in (node.left, *node.comparators) if isinstance(each, ast.BinOp)]
            mixed = [each for each in operands if isinstance(each.op, _BITWISE)]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, _BITWISE):
            operands = [each for each in (node.left, node.right) if isinstance(each, ast.BinOp)]
            mixed = [each for each in operands if type(each.op) is not type(node.op)]
        else:
            continue
        yield from (each for each in mixed if not is_bracketed(each))


def trespasses(folders: tuple[str, ...], tree: ast.Module) -> Iterator[tuple[int, str]]:
    """A folder named `runtime` never emits code, and `machine` and `isa` do nothing else."""
    for node in ast.walk(tree):
        if isinstance(node, ast.alias | ast.Attribute):
            name = node.name if isinstance(node, ast.alias) else node.attr
            if "runtime" in folders and name in _EMITTED and not ast.unparse(node).startswith("np."):
                yield node.lineno, f"`{name}` is for emitting code, which `runtime` never does"
            if folders[:1] in [("machine",), ("isa",)] and name in ("callback", "Host"):
                yield node.lineno, f"`{name}` is for Python that runs during a launch, which belongs in `runtime`"


def spellings_read(tree: ast.Module) -> Iterator[ast.Attribute]:
    """Places that read how an instruction is spelled, other than to put that in a message."""
    printed = {node.value for node in ast.walk(tree) if isinstance(node, ast.FormattedValue)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node not in printed:
            is_name = node.attr == "name" and ast.unparse(node.value).split(".")[-1] == "form"
            if is_name or node.attr in ("opcode", "modifiers"):
                yield node


def problems() -> Iterator[str]:
    homes = defaultdict(list)
    for path in sorted(_PACKAGE.rglob("*.py")):
        tree = ast.parse(text := path.read_text("utf-8"))
        folders = path.relative_to(_PACKAGE).parent.parts
        yield from (f"{path}:{each.lineno}: put brackets around `{ast.unparse(each)}`" for each in bare_operands(text))
        yield from (f"{path}:{line}: {why}" for line, why in trespasses(folders, tree))
        if folders[:1] in _WATCHERS:
            for each in spellings_read(tree):
                yield f"{path}:{each.lineno}: go by what the instruction declares, not by `{ast.unparse(each)}`"
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_") and path != _QUALIFIED:
                homes[node.name].append(f"{path}:{node.lineno}")
    yield from (f"{' and '.join(each)}: `{name}` has two meanings" for name, each in homes.items() if len(each) > 1)


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
