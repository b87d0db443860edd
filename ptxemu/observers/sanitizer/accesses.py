"""Sends each announced access to the checks that apply to it."""

from typing import cast

from ptxemu import jit
from ptxemu.jit import BOOL, U8, U32, U64, Value, when, where
from ptxemu.machine import handlers
from ptxemu.machine.asynchronous import boxes
from ptxemu.machine.hooks import Access, WatchedWarp
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import WEAK, Queue, Use
from ptxemu.model.program import Form, Style
from ptxemu.model.spaces import SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import WARP_SIZE, Box
from ptxemu.observers.sanitizer import convergence, objects, overruns
from ptxemu.observers.sanitizer.order import completion, ordering, races, repeats, tensor_maps, visits
from ptxemu.observers.sanitizer.runtime.facts import MATRIX_STORE
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of
from ptxemu.observers.sanitizer.terms import Effect, Engine, Reach
from ptxemu.observers.sanitizer.values import contents, registers

_EFFECTS = {Use.LOAD: Effect.READ, Use.STORE: Effect.WRITE, Use.ATOMIC: Effect.UPDATE}


def operand_named(warp: WatchedWarp, name: str) -> Lanes | None:
    binding = next((each for each in warp.form.inputs if each.name == name), None)
    return handlers.fetch(warp, handlers.FrameOperands(warp), binding.operands[0]) if binding else None


def engine_of(warp: WatchedWarp, use: Use) -> Value:
    """Of the data that an instruction moves."""
    form = warp.form
    if Act.ASYNC not in form.acts:
        engine = Engine.THREAD
    elif form.queue is Queue.MULTIPLICATIONS:
        engine = Engine.WGMMA
    elif form.queue is Queue.BULK_COPIES:
        engine = Engine.BULK_READ if use is Use.LOAD else Engine.BULK_WRITE
    elif form.queue is Queue.COPIES:
        engine = Engine.COPY
    else:
        barrier = operand_named(warp, "barrier")
        assert barrier is not None
        return completion.engine_for(watch_of(warp.state), warp.first(barrier))
    return jit.constant(engine, U32)


def check(warp: WatchedWarp, access: Access) -> None:
    space, form, watch = access.address.space, warp.form, watch_of(warp.state)
    if space is Space.CONST:
        overruns.check_constant(watch, access.mask, access.address.value.broadcast(WARP_SIZE), _sizes(access.size))
    if space in (Space.CONST, Space.PARAM):
        return
    touch, sizes = watch.common.touch, _sizes(access.size)
    touch.addresses, touch.memory = access.address.value.to(U64) + WINDOW_BASES.get(space, 0), access.pointers
    if _is_first_address(form, access):
        with when(registers.bounds_at(warp.frame, warp.step.pc).known):
            overruns.check(watch, access.mask, sizes)
    elif form.queue is Queue.MULTIPLICATIONS:
        overruns.check_tile(watch, access.mask, sizes)
    if space is not Space.LOCAL:
        _check_order(warp, watch, access, sizes)
    if space not in (Space.LOCAL, Space.GLOBAL):
        _check_objects(warp, watch, access, sizes)
    _follow_contents(warp, watch, access, sizes)


def check_box(warp: WatchedWarp, tensor: Value, box: Box, use: Use) -> None:
    watch, lane = watch_of(warp.state), jit.trailing_zeros(warp.mask)
    _describe(warp, watch, engine_of(warp, use), use, Reach.GRID if use is Use.ATOMIC else Reach.WEAK, fenced=True)
    if use is Use.LOAD:
        watch.swizzle = box.swizzle
        contents.pick_up_box(watch, tensor >> SLOT_BITS, box)
    else:
        contents.send_box(watch, lane, box)
        contents.overwrite_box(watch, tensor >> SLOT_BITS, box, jit.constant(use is Use.STORE, BOOL))
        watch.common.touch.repeats = repeats.box_store_repeats(warp.state, box)
    _check_rows(watch, warp.mask, tensor >> SLOT_BITS, box)


def start_texture_read(warp: WatchedWarp) -> None:
    _describe(warp, watch_of(warp.state), jit.constant(Engine.THREAD, U32), Use.LOAD, Reach.WEAK, fenced=False)


@jit.routine
def check_texels(watch: WarpWatch, lanes: Value, addresses: Lanes, pointers: Lanes, size: Value) -> None:
    touch, sizes = watch.common.touch, _sizes(size)
    touch.addresses, touch.memory = addresses, pointers
    races.check(watch, lanes, sizes)
    contents.sample(watch, lanes, sizes)


def _sizes(size: Value | int) -> Lanes:
    return (size.to(U32) if isinstance(size, Value) else jit.constant(size, U32)).broadcast(WARP_SIZE)


def _takes(form: Form, operand: str) -> bool:
    return any(each.name == operand for each in form.inputs)


def _is_mbarrier(form: Form, access: Access) -> bool:
    return access.ordering is not WEAK and _takes(form, "barrier")


def _is_tensor_map(form: Form, access: Access) -> bool:
    return Act.ASYNC in form.acts and _takes(form, "map") and isinstance(access.size, int) and access.ordering is WEAK


def _copies_to_shared(form: Form) -> bool:
    return (Act.COPIES | Act.ASYNC) in form.acts and form.queue is not Queue.BULK_COPIES


def _is_first_address(form: Form, access: Access) -> bool:
    """Whether it goes through the operand that `provenance.py` traces."""
    addresses = [each for each in form.inputs if each.style is Style.ADDRESS and each.space is not Space.GLOBAL]
    names = [each.name for each in addresses if each.name != "map"]
    if access.address.space is Space.GLOBAL or not names or _is_tensor_map(form, access):
        return False
    if _is_mbarrier(form, access):
        return names[0] == "barrier"
    return not ("source" in names[1:] and access.use is Use.LOAD)


def _describe(warp: WatchedWarp, watch: WarpWatch, engine: Value, use: Use, reach: Reach, *, fenced: bool) -> None:
    """Fill in `Common.touch`. An access through the async proxy sees only writes that have been `fenced`."""
    touch = watch.common.touch
    entry = touch.entry
    entry.agent, entry.pc, entry.engine = watch.agent, warp.step.pc, engine.to(U8)
    entry.effect, entry.reach = _EFFECTS[use], reach
    is_product = warp.form.queue is Queue.MULTIPLICATIONS
    entry.time = warp.state.multiplications.committed if is_product else watch.common.clock
    touch.fence = Engine.FENCED_SHARED if fenced else Engine.THREAD
    touch.has_data = touch.repeats = touch.communicates = False


def _check_order(warp: WatchedWarp, watch: WarpWatch, access: Access, sizes: Lanes) -> None:
    form, touch, (semantics, scope) = warp.form, watch.common.touch, access.ordering
    if _is_mbarrier(form, access):
        _describe(warp, watch, jit.constant(Engine.THREAD, U32), access.use, Reach.GRID, fenced=False)
    elif _is_tensor_map(form, access):
        engine = Engine.BULK_READ if form.queue is Queue.BULK_COPIES else Engine.MAP_READ
        _describe(warp, watch, jit.constant(engine, U32), access.use, Reach.WEAK, fenced=False)
    else:
        if Act.ASYNC_PROXY in form.acts and ("op" not in (stated := dict(form.constants)) or access.use is Use.ATOMIC):
            scope = cast(str | None, stated.get("scope"))  # A reduction's source is read weakly, whatever its scope.
        reach = Reach.GRID if access.use is Use.ATOMIC and not scope else Reach.of(scope)
        _describe(warp, watch, engine_of(warp, access.use), access.use, reach, fenced=Act.ASYNC_PROXY in form.acts)
        touch.communicates = access.ordering is not WEAK
        if access.ordering is not WEAK:
            touch.stale = 0 if access.stale is None else access.stale
        touch.acquires, touch.releases = semantics in ("acquire", "acq_rel"), semantics in ("release", "acq_rel")
    if Act.UPDATES in form.acts and form.outputs:
        used = watch.common.sites[warp.step.pc].result_is_used
        touch.entry.effect = where(used, jit.constant(Effect.EXCHANGE, U8), Effect.UPDATE)
    if access.data is not None and Act.ASYNC_PROXY in form.acts:
        ends = (warp.first(each) for each in (access.pointers, access.data, sizes))
        touch.repeats = (jit.count_ones(access.mask) == 1) & repeats.bulk_store_repeats(warp.state, *ends)
    elif access.data is not None:
        touch.has_data, touch.data = True, access.data
    if MATRIX_STORE in form.acts:
        touch.entry.time += 1  # The lanes meet in it, but nothing says that they have all written when one goes on.
    races.check(watch, access.mask, sizes)
    is_ordinary = form.acts & (Act.LOADS | Act.STORES | Act.UPDATES) and Act.CONVERGES not in form.acts
    may_be_remote = access.address.space in (Space.CLUSTER, Space.GENERIC)
    if is_ordinary and (may_be_remote or (access.address.space is Space.SHARED and access.ordering is not WEAK)):
        with when(warp.cluster.block_count > 1):
            visits.note(watch, access.mask)

    if may_be_remote:
        with when((warp.cluster.block_count > 1) & ~watch.block.has_met):
            visits.check_start(watch, access.mask)

    # A warp makes a matrix load together, so whatever follows one lane's part of it follows all.
    if Act.CONVERGES in form.acts and not form.acts & (Act.ASYNC | Act.STORES):
        ordering.synchronize_lanes(watch, warp.mask, warp.mask.broadcast(WARP_SIZE))


def _check_objects(warp: WatchedWarp, watch: WarpWatch, access: Access, sizes: Lanes) -> None:
    form = warp.form
    if _is_tensor_map(form, access):
        tensor_maps.check_use(watch, access.mask)
    elif Act.TRACKS in form.acts and access.use is Use.STORE:
        objects.replace_mbarriers(watch, access.mask)
    elif not _is_mbarrier(form, access) and Act.MULTIPLIES not in form.acts:
        objects.check_data(watch, access.mask, sizes)
    if _copies_to_shared(form) and _takes(form, "map") and access.use is Use.STORE:
        objects.note_tile(watch, access.mask, sizes)
    if (Act.LOADS | Act.CONVERGES) in form.acts and Act.TENSOR_CORE not in form.acts:
        assert isinstance(access.size, int)
        convergence.check_spare_rows(watch, warp.mask & ~access.mask, access.size)


@jit.routine
def _check_rows(watch: WarpWatch, lanes: Value, slot: Value, box: Box) -> None:
    touch, region = watch.common.touch, region_of(watch.state.launch, slot)
    with boxes.for_each_row(box) as (row, start, stop, _), when(start < stop):
        touch.addresses = (slot << SLOT_BITS) + (row + start).view(U64) - region.host_address.view(U64)
        races.check(watch, lanes, (stop - start).broadcast(WARP_SIZE))


def _follow_contents(warp: WatchedWarp, watch: WarpWatch, access: Access, sizes: Lanes) -> None:
    form, lanes, size = warp.form, access.mask, access.size
    if Act.LOADS in form.acts:
        assert isinstance(size, int)
        contents.load(watch, lanes, size, warp.mask)
    elif Act.STORES in form.acts:
        assert isinstance(size, int)
        contents.store(watch, lanes, size, warp.mask, registers.any_marked(warp.frame, warp.step, len(form.kinds)))
    elif Act.UPDATES in form.acts:
        marked = registers.any_marked(warp.frame, warp.step, len(form.kinds))
        contents.update(watch, lanes, sizes, jit.constant(Act.REPLACES in form.acts, BOOL), marked)
    elif Act.MULTIPLIES in form.acts:
        assert isinstance(size, int)
        contents.multiply(watch, lanes, size)
    elif Act.PASSES in form.acts:
        if access.use is Use.STORE:
            contents.pass_parameter(watch, lanes)
    elif _copies_to_shared(form) and not _is_mbarrier(form, access) and not _is_tensor_map(form, access):
        steps = {Use.LOAD: contents.pick_up, Use.STORE: contents.put_down, Use.ATOMIC: contents.mix_in}
        steps[access.use](watch, lanes, sizes)
    elif Act.ACCESSES in form.acts and access.use is Use.LOAD:
        contents.sample(watch, lanes, sizes)
    elif Act.DISCARDS in form.acts:
        contents.discard(watch, lanes, sizes)
    elif access.use is Use.STORE:
        contents.overwrite(watch, lanes, sizes)
    elif access.use is Use.ATOMIC and form.queue is Queue.BULK_COPIES:
        contents.update(watch, lanes, sizes, jit.constant(False, BOOL), jit.constant(False, BOOL))
    elif access.use is Use.LOAD and form.queue is Queue.BULK_COPIES and not _takes(form, "map"):
        contents.send(watch, lanes, sizes)
