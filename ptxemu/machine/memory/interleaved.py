"""Local memory that is interleaved by word, as a GPU's is: word i of all 32 lanes is one row.

Lanes mostly use the same local address, which is then a vector move, like a register's. The other layout is *flat*,
lane after lane. A launch has that if something needs a thread's bytes side by side: see `Trait.FLAT_LOCALS`.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Type, Value, when, where
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.memory.rows import read_each, write_each
from ptxemu.machine.memory.windows import translate
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import LOCAL_SLOT, SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, WarpState
from ptxemu.model.unwritten import UNWRITTEN

WORD = U32.size
_ROW_BYTES = WORD * WARP_SIZE


def is_touched(state: WarpState, space: Space, at: Lanes, mask: Value) -> Value:
    """Whether some lane's address is in local memory, and that is interleaved."""
    return state.launch.interleaves_locals & ((lane_set(_is_local(space, at)) & mask) != 0)


def holds(size_of_memory: Value, space: Space, at: Lanes, size: int) -> Lanes:
    """Whether an access is a good one to local memory."""
    offset = at - WINDOW_BASES[Space.LOCAL] if space is Space.GENERIC else at
    # Its size is a multiple of any access's.
    return (offset < size_of_memory.to(at.type)) & ((offset & (size - 1)) == 0)


def local_address(space: Space, at: Lanes) -> Lanes:
    return (at - WINDOW_BASES[Space.LOCAL]).to(U32) if space is Space.GENERIC else at


def load_alike(state: WarpState, at: Value, type: Type, count: int) -> list[Lanes]:
    """From one local address for all lanes, which has been checked."""
    size, row = type.size * count, _row(state, at)
    words = [jit.load(row + index * _ROW_BYTES, U32, WARP_SIZE) for index in range(jit.divide_up(size, WORD))]
    return _from_words(words if size >= WORD else [words[0] >> _first_bit(at)], type, count)


def store_alike(state: WarpState, at: Value, elements: list[Lanes], mask: Value) -> None:
    size, row, words = elements[0].type.size * len(elements), _row(state, at), _to_words(elements)
    if size < WORD:
        kept = jit.load(row, U32, WARP_SIZE) & ~(((1 << (8 * size)) - 1) << _first_bit(at))
        words = [kept | (words[0] << _first_bit(at))]
    for index, word in enumerate(words):
        _write_row(row + index * _ROW_BYTES, word, mask)


def load(state: WarpState, space: Space, at: Lanes, mask: Value, type: Type, count: int) -> None:
    """Return, from the routine being emitted, what lies at any addresses."""
    size, first = type.size * count, at[jit.trailing_zeros(mask)]
    with when(_is_alike(state, space, at, first, size, mask)):
        jit.leave(load_alike(state, local_address(space, first), type, count))
    piece = jit.unsigned(8 * min(size, WORD))
    pieces = [read_each(each, mask, piece.size) for each in _pointers(state, space, at, size, Use.LOAD, mask)]
    jit.leave(_from_words([jit.load(each, piece, WARP_SIZE).to(U32) for each in pieces], type, count))


def store(state: WarpState, space: Space, at: Lanes, mask: Value, elements: list[Lanes]) -> None:
    """The same for a store."""
    size, first = elements[0].type.size * len(elements), at[jit.trailing_zeros(mask)]
    with when(_is_alike(state, space, at, first, size, mask)):
        store_alike(state, local_address(space, first), elements, mask)
        jit.leave()
    piece = jit.unsigned(8 * min(size, WORD))
    for pointers, word in zip(_pointers(state, space, at, size, Use.STORE, mask), _to_words(elements), strict=True):
        write_each(pointers, mask, jit.spill(word.to(piece)), piece.size)
    jit.leave()


@jit.routine
def copy(state: WarpState, destination: Value, source: Value, size: Value, mask: Value) -> None:
    """Between two ranges that do not overlap, are inside the memory, and are the same for all lanes."""
    with when(((destination | source | size) % WORD) == 0):
        with jit.for_range(size, step=WORD) as offset:
            store_alike(state, destination + offset, load_alike(state, source + offset, U32, 1), mask)
        jit.leave()
    with jit.for_range(size) as offset:
        store_alike(state, destination + offset, load_alike(state, source + offset, jit.U8, 1), mask)


@jit.routine
def forget(state: WarpState, start: Value, size: Value, mask: Value) -> None:
    """A range becomes unwritten."""
    end, ones = start + size, jit.constant(U32.highest, U32)
    with jit.for_range(end, start=start & -WORD, step=WORD) as at:
        inside = (ones << (8 * (jit.maximum(start, at) - at))) & ~(ones << (8 * jit.minimum(end - at, WORD)))
        kept = jit.load(row := _row(state, at), U32, WARP_SIZE) & ~inside
        _write_row(row, kept | (inside & (UNWRITTEN * 0x1_0001)), mask)


def _row(state: WarpState, at: Value) -> Value:
    return state.local + (at & -WORD) * WARP_SIZE


def _first_bit(at: Value) -> Value:
    return 8 * (at % WORD)


def _write_row(row: Value, word: Lanes, mask: Value) -> None:
    jit.blend(row, word.broadcast(WARP_SIZE), None if mask.literal == ALL_LANES else jit.from_bitmask(mask))


def _is_local(space: Space, at: Lanes) -> Lanes:
    return (at >> SLOT_BITS) == LOCAL_SLOT if space is Space.GENERIC else jit.constant(True, jit.BOOL)


def _is_alike(state: WarpState, space: Space, at: Lanes, first: Value, size: int, mask: Value) -> Value:
    return ((lane_set(at != first) & mask) == 0) & holds(state.launch.local_bytes, space, first, size)


def _pointers(state: WarpState, space: Space, at: Lanes, size: int, use: Use, mask: Value) -> list[Lanes]:
    """For each word of an access, each lane's host pointer. Some generic addresses may be outside local memory."""
    offset, is_local = local_address(space, at), _is_local(space, at)
    first = jit.Variable(state.local + ((offset & -WORD) * WARP_SIZE + LANE * WORD + offset % WORD))
    with when((mask & ~lane_set(holds(state.launch.local_bytes, space, at, size))) != 0, unlikely=True):
        first.value = where(is_local, first.value, translate(state, space, at, size, size, use, mask))
    stride = where(is_local, jit.constant(_ROW_BYTES, U32), WORD)
    return [first.value + stride * index for index in range(jit.divide_up(size, WORD))]


def _from_words(words: list[Lanes], type: Type, count: int) -> list[Lanes]:
    if type.size > WORD:
        return [jit.interleave(words[at : at + 2]).view(U64) for at in range(0, len(words), 2)]
    return [(words[at // WORD] >> (8 * (at % WORD))).to(type) for at in range(0, count * type.size, type.size)]


def _to_words(elements: list[Lanes]) -> list[Lanes]:
    size = elements[0].type.size
    if size > WORD:
        return [half for each in elements for half in (each.to(U32), (each >> 32).to(U32))]
    placed = [each.to(U32) << (8 * (index * size % WORD)) for index, each in enumerate(elements)]
    groups = (placed[at : at + WORD // size] for at in range(0, len(placed), WORD // size))
    return [sum(group[1:], group[0]) for group in groups]
