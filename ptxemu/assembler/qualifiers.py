"""The order of the words in a declaration, and the versions that brought them. The grammar takes any."""

import re

from ptxemu.assembler.targets import Target
from ptxemu.base.errors import AssemblyError
from ptxemu.base.source import Position
from ptxemu.isa.declaration import Since
from ptxemu.isa.types import DECLARABLE
from ptxemu.syntax import nodes

LINKAGES = {"extern", "visible", "weak", "common"}
SPACES = {"reg", "global", "shared", "local", "const", "param"}

# Each qualifier becomes a letter, so that a pattern can check their order.
_LETTERS = {"L": LINKAGES, "S": SPACES, "V": {"v2", "v4"}, "T": DECLARABLE, "P": {"ptr"}}
# With A for an alignment and M for an attribute. The space after `.ptr`, and any alignment there, are the pointee's.
_VARIABLE = re.compile("L?[AM]*S[AM]*V?T")
_PARAMETER = re.compile("A*SA*V?T")
_KERNEL_PARAMETER = re.compile("A*SA*V?T(PS?)?A?")

_SINCE = {
    "weak": Since(ptx=3.1), "common": Since(20, 5.0), "managed": Since(30, 4.0), "unified": Since(90, 8.0),
    "b128": Since(70, 8.3), "f16x2": Since(53, 4.2),
}  # fmt: skip


def check_variable(node: nodes.VariableDeclaration, target: Target) -> None:
    _check(node, target, _VARIABLE, "linkage, state space, `.align`, vector size, type")


def check_parameter(node: nodes.VariableDeclaration, target: Target, *, of_kernel: bool) -> None:
    order = "state space, `.align`, vector size, type"
    if of_kernel:
        _check(node, target, _KERNEL_PARAMETER, f"{order}, and then `.ptr` with the space and `.align` pointed to")
    else:
        _check(node, target, _PARAMETER, order)
    if "ptr" in node.qualifiers and node.qualifiers[-1] in ("reg", "param"):
        raise AssemblyError(f"`.ptr` cannot point to `.{node.qualifiers[-1]}`", node.at)


def require_word(word: str, target: Target, at: Position) -> None:
    if word in _SINCE:
        target.require(_SINCE[word], f"`.{word}`", at)


def _check(node: nodes.VariableDeclaration, target: Target, pattern: re.Pattern[str], order: str) -> None:
    if not pattern.fullmatch("".join(map(_letter, node.written))):
        raise AssemblyError(f"the qualifiers of `{node.name}` are out of place", node.at, hint=f"the order is {order}")
    for each in node.written:
        if isinstance(each, int) and each.bit_count() != 1:
            raise AssemblyError(f"an alignment must be a power of two, not {each}", node.at)
    for word in node.qualifiers:
        require_word(word, target, node.at)


def _letter(qualifier: nodes.Qualifier) -> str:
    if isinstance(qualifier, str):
        return next((letter for letter, words in _LETTERS.items() if qualifier in words), "?")
    return "A" if isinstance(qualifier, int) else "M"
