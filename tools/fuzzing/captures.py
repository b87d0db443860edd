"""Runs captured launches whose folders have been damaged: `python -m tools.fuzzing.captures [FOLDER ...]`.

The seeds are captures of the kernels in `seeds/`, and any that are given. Any exception but a `ptxemu.Error` is a bug.
"""

import json
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from click.testing import CliRunner

import ptxemu
from ptxemu.cli.run import run
from ptxemu.launch.capture.manifest import NAME
from ptxemu.runtime.device import Device, using
from tools.fuzzing import campaign
from tools.fuzzing.assembler import mutated_tokens
from tools.fuzzing.mutations import damaged, wild_number

Folder = dict[str, bytes]

_ODDITIES = None, True, "", [], {}, 1.5, "..", "/", "0x", "float32", "V0", "V99999999999", "U3", "i4,i4", "2f4", "M8[s]"


def captured(kernel: Path) -> Folder:
    with tempfile.TemporaryDirectory() as folder:
        assert _status_of(str(kernel), "--capture", folder) == 0
        return contents_of(Path(folder))


def contents_of(folder: Path) -> Folder:
    return {file.name: file.read_bytes() for file in sorted(folder.iterdir())}


def make(rng: random.Random, seeds: Sequence[Folder]) -> Folder:
    files = dict(rng.choice(seeds))
    described, name = json.loads(files[NAME]), rng.choice(list(files))
    for _ in range(edits := rng.choice([0, 1, 1, 1, 2])):
        _edit(described, rng)
    files[NAME] = json.dumps(described, indent=1).encode()
    if not edits and name.endswith(".ptx"):
        code, mark, comments = files[name].rpartition(b"// ptxemu: --captured")
        files[name] = rng.choice(
            [mutated_tokens(code, rng) + mark + comments, code + mark + mutated_tokens(comments, rng)]
        )
    elif not edits:
        files[name] = rng.choice([*[damaged(files[name], rng)] * 4, rng.choice(list(files.values()))])
    return files


def _edit(described: Any, rng: random.Random) -> None:
    places = [(holder, key) for holder, key in _places(described) if holder is not described.get("checksums")]
    holder, key = rng.choice(places)
    old = holder[key]
    alike = [each[at] for each, at in places if type(each[at]) is type(old) and (at == key or rng.random() < 0.1)]
    choices = [rng.choice(_ODDITIES), *[rng.choice(alike)] * 2]
    if isinstance(old, int):
        choices += [wild_number(rng), old + rng.randint(-2, 2), rng.randrange(5)] * 2
    elif isinstance(old, str) and old.startswith("0x"):
        choices += [f"{old[:-1]}{rng.randrange(16):x}", hex(wild_number(rng))]
    if rng.random() < 0.85:
        holder[key] = json.loads(json.dumps(rng.choice(choices)))
    elif isinstance(holder, dict):
        holder[str(rng.choice([wild_number(rng), rng.choice(places)[1]]))] = holder.pop(key)
    else:
        holder[key : key + 1] = rng.choice([[], [old, old]])


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])


def check(files: Folder) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        yield f"status {_status_of(folder, '--max-steps', '20000')}"


def _status_of(*arguments: str) -> int:
    try:
        with using(Device()):
            return CliRunner().invoke(run, arguments, catch_exceptions=False).exit_code
    except ptxemu.Error as error:
        assert str(error)
        return error.exit_status


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@campaign.options
def main(folders: tuple[Path, ...], **bounds: Any) -> None:
    kernels = (campaign.SEED_FOLDER / f"{name}.ptx" for name in ("calls", "descriptors", "images", "system_calls"))
    seeds = [*map(captured, kernels), *map(contents_of, folders)]
    campaign.run(lambda rng: make(rng, seeds), check, Path("mutant.txt"), **bounds)


if __name__ == "__main__":
    main()
