"""Values in rows and columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ptxemu.model.state import WARP_SIZE

WIDTH = 120


def rows(words: Sequence[str], label: Callable[[int], str]) -> Iterator[str]:
    """`label` is given the index of each row's first word."""
    size = max(map(len, words))
    columns = 8 if 8 * (size + 2) <= WIDTH else 4
    for at in range(0, len(words), columns):
        yield label(at) + "".join(word.rjust(size + 2) for word in words[at : at + columns])


def lane_table(words: Mapping[int, str]) -> Iterator[str]:
    return rows([words.get(lane, "-") for lane in range(WARP_SIZE)], lambda at: f"  lane {at:>2}:")
