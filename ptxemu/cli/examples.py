"""`ptxemu examples`"""

from pathlib import Path

import click

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for, replace_file
from ptxemu.base.resources import shipped_folder
from ptxemu.cli import terminal


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, readable=False, path_type=Path))
def examples(folder: Path | None) -> None:
    """List the example programs, or copy them into FOLDER.

    A file that is already there is never overwritten.
    """
    shipped = shipped_folder("programs")
    files = [path for path in sorted(shipped.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
    if folder is None:
        _list({path.relative_to(shipped): path for path in files if path.suffix in (".ptx", ".cu", ".py")})
        terminal.tell("`ptxemu examples FOLDER` copies them.")
        return
    for path in files:
        _copy(path.read_bytes(), folder / path.relative_to(shipped))


def _list(programs: dict[Path, Path]) -> None:
    """Each is described by the first sentence of its opening comment."""
    width = max(len(str(name)) for name in programs)
    for name, path in programs.items():
        opening = path.read_text(encoding="utf-8").split("\n\n")[0].split("\n//\n")[0]
        sentence = " ".join(line.strip('/#" ') for line in opening.splitlines()).partition(". ")[0]
        terminal.show(f"{name!s:{width}}  {sentence.rstrip('.')}")


def _copy(contents: bytes, destination: Path) -> None:
    try:
        if destination.exists() and destination.read_bytes() != contents:
            terminal.tell(f"note: `{destination}` differs from the example, and is left as it is")
            return
        destination.parent.mkdir(parents=True, exist_ok=True)
        replace_file(destination, contents)
    except OSError as error:
        raise LaunchError(f"cannot write `{destination}`: {reason_for(error)}") from None
    terminal.show(str(destination))
