"""Release and acquire patterns on a location M.

    A release pattern is                                An acquire pattern is
    1. a release operation on M                         1. an acquire operation on M
    2. that, and then a strong write on M               2. a strong read on M, and then that
    3. a fence, and then a strong write on M            3. a strong read on M, and then a fence

`fences.py` has the fence's half of the third kind. For the second, each thread keeps what it has begun on its latest
few locations. To forget the rest can only make for more races.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ptxemu import jit
from ptxemu.jit import NULL, POINTER, U32, Value, Variable, otherwise, when
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.order import customs, ordering
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import add_view, each_scope, lanes_by_scope, view_in
from ptxemu.observers.sanitizer.state import BegunPattern, BegunPatterns, Common, Scoped, WarpWatch

_LOCATIONS_REMEMBERED = 16


@jit.routine
def release_through(watch: WarpWatch, lane: Value, location: Value, released: Scoped) -> None:
    """A lane makes a strong write."""
    common, touch = watch.common, watch.common.touch
    with when(touch.releases):
        customs.speak_for_met(watch, 1 << lane)
        past = ordering.release(watch, 1 << lane)
        begun = _begin(common, watch.releasing, lane, location)
        with each_scope(touch.entry.reach.to(U32)) as scope:
            add_view(common, begun, scope, past)
    common.any_released |= touch.is_global
    ordering.claim(watch, released)
    with each_scope() as scope:
        add_view(common, released, scope, lanes_by_scope(watch, "released", scope)[lane])
    with _for_each_begun(watch.releasing, lane, location) as begun, each_scope() as scope:
        add_view(common, released, scope, view_in(begun, scope))


def acquire_through(watch: WarpWatch, lane: Value, location: Value, scope: Value, view: Value) -> None:
    """A lane's strong read finds what was released at a scope that holds it."""
    common, touch = watch.common, watch.common.touch
    with when(touch.acquires & (scope <= touch.entry.reach.to(U32))):
        ordering.learn(watch, lane, view)
    with otherwise():
        observed = lanes_by_scope(watch, "observed", scope)
        observed[lane] = join(common.knowledge, observed[lane], view)
        add_view(common, _begin(common, watch.acquiring, lane, location), scope, view)
        customs.take_ticket(watch, lane, view)


@jit.routine
def finish_acquire(watch: WarpWatch, lane: Value, location: Value) -> None:
    """An acquire operation also takes what its thread's earlier reads of the location found."""
    with _for_each_begun(watch.acquiring, lane, location) as begun:
        with each_scope(watch.common.touch.entry.reach.to(U32)) as scope:
            ordering.learn(watch, lane, view_in(begun, scope))


def forget(watch: WarpWatch) -> None:
    """Another warp takes this one's place."""
    for patterns in watch.releasing, watch.acquiring:
        with jit.for_each_bit(patterns.lanes) as lane:
            with _for_each_pattern(patterns, lane) as pattern:
                _give_back(watch.common, pattern)
            _firsts(patterns)[lane] = NULL
        patterns.lanes = 0


def _give_back(common: Common, pattern: BegunPattern) -> None:
    pattern.views = 0
    pools.give_back(common.patterns, pattern)


def _firsts(patterns: BegunPatterns) -> jit.Array:
    return jit.Array(patterns.address_of("firsts"), POINTER)


def _for_each_pattern(patterns: BegunPatterns, lane: Value) -> AbstractContextManager[BegunPattern]:
    return pools.for_each_linked(BegunPattern(_firsts(patterns)[lane]))


@contextmanager
def _for_each_begun(patterns: BegunPatterns, lane: Value, location: Value) -> Iterator[BegunPattern]:
    with _for_each_pattern(patterns, lane) as pattern, when(pattern.location == location):
        yield pattern


@jit.routine
def _begin(common: Common, patterns: BegunPatterns, lane: Value, location: Value) -> BegunPattern:
    with _for_each_begun(patterns, lane, location) as begun:
        jit.leave(begun)
    count = Variable(jit.constant(0, U32))
    with _for_each_pattern(patterns, lane) as kept:
        count.value += 1
        with when(count.value == _LOCATIONS_REMEMBERED - 1):
            kept.next = BegunPattern(NULL)
        with when(count.value == _LOCATIONS_REMEMBERED):
            _give_back(common, kept)
    pattern = BegunPattern(pools.take(common.patterns, BegunPattern))
    pattern.location, pattern.views = location, 0
    pattern.next = BegunPattern(_firsts(patterns)[lane])
    _firsts(patterns)[lane] = pattern.pointer
    patterns.lanes |= 1 << lane
    return pattern
