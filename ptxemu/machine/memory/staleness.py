"""Under a seed, a strong load may return what the last write replaced, where the memory model allows that.

Take the narrowest scope that holds the writer and the reader. It is made of *domains*, as if each had a cache: a block
of warps, a cluster of blocks, a grid of clusters. Causality order can lead from one to another only by a release and an
acquire at that scope or wider. So the reader must see the write if

- its domain has seen it already, or
- its domain has acquired since the write, and the writer's has released since, or some thread has seen it.

That forbids all that the model does, and somewhat more. Memory itself always holds the newest value.
"""

from ptxemu import jit
from ptxemu.jit import NULL, POINTER, U32, U64, Value, Variable, when, where
from ptxemu.machine import chance
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import WEAK, Ordering, Use
from ptxemu.model.recent_writes import DOMAINS_KEPT_APART, SCOPES, WORDS_REMEMBERED, RecentWrites, WrittenWord
from ptxemu.model.spaces import Space
from ptxemu.model.state import Block, Box, Cluster, ObserverSlot, WarpState

_BLOCK, _CLUSTER, _GRID = range(len(SCOPES))
_MOST_WARPS = 32


class Staleness(Hooks):
    """Follows writes and synchronization. Only a seeded launch with a strong load has these hooks."""

    slot = ObserverSlot.STALENESS

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        if (fence := warp.form.fence) and not fence.proxy:
            with when(warp.mask != 0):
                _synchronize(warp.state, fence.ordering)
        if Act.ACCESSES in warp.form.acts and not warp.form.outputs:
            _show_all(warp.state)

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        if access.address.space in (Space.CONST, Space.PARAM, Space.LOCAL):
            return
        acts = warp.form.acts
        if acts & (Act.LOADS | Act.STORES | Act.UPDATES) and Act.CONVERGES not in acts:
            if access.ordering is not WEAK and access.use is not Use.STORE:
                _stamp(warp.state, "observed", jit.constant(_GRID, U32))
            _synchronize(warp.state, access.ordering)
            if access.use is not Use.LOAD:
                assert isinstance(access.size, int)
                _note_write(warp.state, access.pointers, access.mask, jit.constant(access.size, U32))
            return
        if access.ordering is not WEAK:
            # Libraries give mbarriers narrower scopes than the model asks for, and a GPU lets them.
            _synchronize(warp.state, Ordering("sc", "cluster"))
        if access.use is not Use.LOAD and not (Act.TRACKS in acts and access.use is Use.ATOMIC):
            _show_all(warp.state)

    @classmethod
    def box_accessed(cls, warp: WatchedWarp, tensor: Value, box: Box, use: Use) -> None:
        if use is not Use.LOAD:
            _show_all(warp.state)

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        cluster = block.warps.cluster
        with jit.for_range(cluster.warps_per_block) as index:
            _synchronize(block.warps[index], Ordering("sc", "cta"))

    @classmethod
    def cluster_barrier_opened(cls, cluster: Cluster) -> None:
        with jit.for_range(cluster.warp_count) as index:
            _synchronize(cluster.warps[index], Ordering("sc", "cluster"))


@jit.routine
def read_stale(state: WarpState, pointers: Lanes, shared: Value, mask: Value, size: Value, rows: Value) -> Value:
    """Chooses the lanes whose load is stale, and puts their bytes in `rows`. `shared` are those in that space."""
    recent, reader, stale = _recent(state), _warp_number(state), Variable(jit.constant(0, U32))
    with jit.for_each_bit(where(chance.one_in(state.cluster, 2), mask, 0)) as lane:
        first = _find(recent, pointers[lane])
        with when(first.pointer != NULL), when(first.writer != reader):
            scope = _scope_of(state, first.writer)
            # Shared memory that another cluster wrote has begun a new life since.
            allowed = Variable((scope != _GRID) | (((shared >> lane) & 1) == 0))
            with jit.for_range(size, step=U32.size) as offset:
                word = _find(recent, pointers[lane] + offset)
                allowed.value &= word.pointer != NULL
                with when(allowed.value):
                    allowed.value = (word.time == first.time) & ~_must_see(state, word, scope)
            stale.value |= allowed.value.to(U32) << lane
    with jit.for_each_bit(stale.value) as lane, jit.for_range(size, step=U32.size) as offset:
        old = _find(recent, pointers[lane] + offset).address_of("old") + pointers[lane].view(U64) % U32.size
        jit.copy(rows + lane * size + offset, old, jit.minimum(size, U32.size))
    with jit.for_each_bit(mask & ~stale.value) as lane, jit.for_range(size, step=U32.size) as offset:
        word = _find(recent, pointers[lane] + offset)
        with when(word.pointer != NULL), when(word.writer != reader):
            word.seen |= _seen_bit(state, _scope_of(state, word.writer))
    return stale.value


def _must_see(state: WarpState, word: WrittenWord, scope: Value) -> Value:
    recent = _recent(state)
    released = _table(recent, "released")[_domain(state, word.writer, scope)] > word.time
    acquired = _table(recent, "acquired")[_domain(state, _warp_number(state), scope)] > word.time
    seen_here = (word.seen & _seen_bit(state, scope)) != 0
    return (word.time <= recent.certain_until) | seen_here | (acquired & (released | (word.seen != 0)))


@jit.routine
def _note_write(state: WarpState, pointers: Lanes, mask: Value, size: Value) -> None:
    recent, newest = _recent(state), _table(_recent(state), "newest")
    recent.clock += 1
    with jit.for_each_bit(mask) as lane, jit.for_range(size, step=U32.size) as offset:
        address = _word_of(pointers[lane] + offset)
        found = Variable(_find(recent, address).pointer)
        with when(found.value == NULL):
            recent.count += 1
            added = recent.words[recent.count % WORDS_REMEMBERED]
            added.address, added.next = address, newest[_hash(address)]
            newest[_hash(address)], found.value = recent.count, added.pointer
        word = WrittenWord(found.value)
        word.writer, word.time, word.seen = _warp_number(state), recent.clock, 0
        word.old = jit.load(address, U32)


def _synchronize(state: WarpState, ordering: Ordering) -> None:
    semantics, scope = ordering
    widest = jit.constant(SCOPES.index(scope) if scope in SCOPES else _GRID, U32)
    if semantics in ("release", "acq_rel", "sc"):
        _stamp(state, "released", widest)
    if semantics == "sc":
        _stamp(state, "acquired", widest)
    elif semantics in ("acquire", "acq_rel"):
        _acquire_observed(state, widest)


@jit.routine
def _stamp(state: WarpState, table: str, widest: Value) -> None:
    """Note the time for each domain that holds the warp, up to the `widest` scope."""
    recent = _recent(state)
    recent.clock += 1
    with jit.for_range(widest + 1) as scope:
        _table(recent, table)[_domain(state, _warp_number(state), scope)] = recent.clock


@jit.routine
def _acquire_observed(state: WarpState, widest: Value) -> None:
    """Unlike a `fence.sc` or a barrier, a mere acquire brings nothing newer than the last strong read."""
    observed, acquired = _table(_recent(state), "observed"), _table(_recent(state), "acquired")
    with jit.for_range(widest + 1) as scope:
        domain = _domain(state, _warp_number(state), scope)
        acquired[domain] = jit.maximum(acquired[domain], observed[domain])


def _show_all(state: WarpState) -> None:
    """Memory is about to change in a way that is not followed."""
    _recent(state).certain_until = _recent(state).clock


@jit.routine
def _find(recent: RecentWrites, pointer: Value) -> WrittenWord:
    """Null if it is not remembered. Which words are owes nothing to their host addresses, so a seed can be repeated."""
    address = _word_of(pointer)
    number = Variable(_table(recent, "newest")[_hash(address)])
    with jit.forever() as search:
        search.exit_if((number.value == 0) | (recent.count - number.value >= WORDS_REMEMBERED))
        word = recent.words[number.value % WORDS_REMEMBERED]
        with when(word.address == address):
            jit.leave(word)
        number.value = word.next
    return WrittenWord(NULL)


def _recent(state: WarpState) -> RecentWrites:
    return RecentWrites(Staleness.native_state(state.launch))


def _table(recent: RecentWrites, field: str) -> jit.Array:
    return jit.Array(recent.address_of(field), U64)


def _word_of(pointer: Value) -> Value:
    return (pointer.view(U64) & -U32.size).view(POINTER)


def _hash(address: Value) -> Value:
    return ((address.view(U64) * 0x9E3779B97F4A7C15) >> 40) % WORDS_REMEMBERED


def _warp_number(state: WarpState) -> Value:
    block = state.cluster.index * state.cluster.block_count.to(U64) + state.block.rank.to(U64)
    return block * _MOST_WARPS + state.index.to(U64)


def _domain_number(state: WarpState, warp: Value, scope: Value) -> Value:
    """That of the domain that holds a warp: of itself, its block or its cluster."""
    block = warp // _MOST_WARPS
    return where(scope == _BLOCK, warp, where(scope == _CLUSTER, block, block // state.cluster.block_count.to(U64)))


def _scope_of(state: WarpState, warp: Value) -> Value:
    """The narrowest that holds this warp and another."""
    apart = [
        _domain_number(state, warp, scope) != _domain_number(state, _warp_number(state), scope)
        for scope in (jit.constant(_CLUSTER, U32), jit.constant(_GRID, U32))
    ]
    return apart[0].to(U32) + apart[1].to(U32)


def _domain(state: WarpState, warp: Value, scope: Value) -> Value:
    """Domains that share a place in the tables see more, and never less."""
    return scope.to(U64) * DOMAINS_KEPT_APART + _domain_number(state, warp, scope) % DOMAINS_KEPT_APART


def _seen_bit(state: WarpState, scope: Value) -> Value:
    own = _domain_number(state, _warp_number(state), scope)
    return jit.constant(1, U64) << ((own * len(SCOPES) + scope.to(U64)) % U64.bits)
