"""Compiles in another process, while this one goes on."""

from collections.abc import Sequence

from ptxemu.jit.children import ChildCompiler
from ptxemu.jit.functions import Compiled, Draft


class BackgroundJob(ChildCompiler):
    def __init__(self, drafts: Sequence[Draft]) -> None:
        super().__init__([draft.order for draft in drafts if not draft.is_cached()])
        self._drafts = drafts

    def results(self) -> list[Compiled]:
        """What the other process could not compile, for whatever reason, is compiled here."""
        objects = self.objects()
        return [draft.compile(objects.get(draft.order)) for draft in self._drafts]
