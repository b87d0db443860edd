"""A hint must be a mend that its reader can make, so it is worded for the language that the kernel was written in."""

from typing import NamedTuple

from ptxemu.model.program import Program
from ptxemu.model.source_map import Language, source_map


class Advice(NamedTuple):
    """A language with no words of its own gets those for PTX, which both of the others can hold inline."""

    ptx: str
    cuda: str | None = None
    triton: str | None = None

    def worded_for(self, program: Program) -> str:
        own = {Language.CUDA: self.cuda, Language.TRITON: self.triton}
        return own.get(source_map(program).language) or self.ptx


Hint = Advice | str | None


def worded(hint: Hint, program: Program) -> str | None:
    return hint.worded_for(program) if isinstance(hint, Advice) else hint
