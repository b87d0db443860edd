"""What IPython is told of."""

from types import TracebackType
from typing import Any

from IPython.display import display

from ptxemu.base.errors import Error, users_frames
from ptxemu.notebook.cells import MagicCell


class Headline(Exception):
    """Stands in a traceback for an error that has been shown in full."""

    def __init__(self, error: Error) -> None:
        super().__init__(str(error).partition("\n")[0])
        self._error = error

    def _render_traceback_(self) -> list[str]:
        return [*users_frames(self._error), str(self)]


def load_ipython_extension(shell: Any) -> None:
    def ptx(line: str, cell: str) -> None:
        """%%ptx [NAME] [OPTIONS]: assemble the cell, and run its launches. `%%ptx --help` lists the options."""
        MagicCell("ptx", line, cell, shell.user_ns).run()

    def cuda(line: str, cell: str) -> None:
        """%%cuda [NAME] [OPTIONS]: compile the cell, and run its launches or its `main`."""
        MagicCell("cuda", line, cell, shell.user_ns).run()

    for magic in ptx, cuda:
        shell.register_magic_function(magic, "cell")
    # There is room for one handler. Another's stays, and our errors are then shown as text.
    if not shell.custom_exceptions:
        shell.set_custom_exc((Error,), _show_error)


def _show_error(shell: Any, kind: type[Error], error: Error, traceback: TracebackType, **options: Any) -> None:
    """The cell must still end with an error, since that is what stops a notebook and what graders look for."""
    display(error)
    shell.showtraceback((kind, Headline(error), traceback))
