"""What the fuzzers share: numbered mutants, and a watch for crashes, hangs and runaway memory."""

import faulthandler
import itertools
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

import ptxemu
from ptxemu.base.errors import with_others

SEED_FOLDER = Path(__file__).with_name("seeds")

_SECONDS_FOR_A_HANG = 120
_SLOW_SECONDS = 10
_MOST_KIB = 2 << 20

_Mutant = TypeVar("_Mutant")


def options(command: Callable[..., None]) -> Callable[..., None]:
    """The keywords of `run`."""
    first = click.option("--first", default=0, help="The first mutant's number. A number always gives the same mutant.")
    count = click.option("--count", type=int, help="How many mutants to run.")
    return first(count(click.option("--seconds", default=600, help="When to stop.", show_default=True)(command)))


def ending_of(action: Callable[..., object], *arguments: Any) -> str:
    """`finished`, or the kind of the documented error that it raises."""
    try:
        action(*arguments)
    except ptxemu.Error as error:
        assert type(error) is not ptxemu.Error and all(map(str, with_others(error)))
        return getattr(error, "kind", type(error).__name__)
    return "finished"


def run(
    make: Callable[[random.Random], _Mutant],
    check: Callable[[_Mutant], Iterable[str]],
    file: Path,
    *,
    first: int,
    count: int | None,
    seconds: float,
) -> None:
    """`check` says how each input of a mutant ended, and raises an exception for a bug.

    The running mutant is always in `file`. Each bug is told once, and its mutant is kept under its number.
    """
    endings, bugs, start = Counter[str](), set(), time.monotonic()
    faulthandler.enable(sys.__stderr__)
    for number in itertools.islice(itertools.count(first), count):
        if time.monotonic() - start > seconds:
            break
        mutant = make(random.Random(number))
        file.write_text(f"{mutant}\n// Mutant {number}\n", "utf-8", "backslashreplace")
        faulthandler.dump_traceback_later(_SECONDS_FOR_A_HANG, file=sys.__stderr__, exit=True)
        try:
            endings.update(_within_bounds(check, mutant))
        except Exception as error:
            endings["bug"] += 1
            if (place := _place_of(error)) not in bugs:
                bugs.add(place)
                kept = file.rename(file.with_stem(f"{file.stem}-{number}"))
                click.echo(f"{kept}:\n{''.join(traceback.format_exception(error, limit=-8))}")
    faulthandler.cancel_dump_traceback_later()
    file.unlink(missing_ok=True)
    click.echo(f"{endings.total()} inputs in {time.monotonic() - start:.0f} s, {time.process_time():.0f} s of CPU")
    click.echo(", ".join(f"{times} {ending}" for ending, times in endings.most_common()))
    sys.exit(bool(bugs))


def _within_bounds(check: Callable[[_Mutant], Iterable[str]], mutant: _Mutant) -> list[str]:
    import resource

    before = resource.getrusage(resource.RUSAGE_SELF)
    endings = list(check(mutant))
    after = resource.getrusage(resource.RUSAGE_SELF)
    assert after.ru_maxrss <= max(before.ru_maxrss, _MOST_KIB), f"it took {after.ru_maxrss >> 10} MiB"
    assert after.ru_utime - before.ru_utime < _SLOW_SECONDS, f"it took {after.ru_utime - before.ru_utime:.0f} s"
    return endings


def _place_of(error: BaseException) -> tuple[object, ...]:
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if Path(ptxemu.__file__).parent in Path(each.filename).parents] or frames
    return type(error), own[-1].filename, own[-1].lineno
