"""How many bytes share a stamp in a program. The fewer stamps there are, the quicker it is checked."""

from ptxemu.model.conduct import Act
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES
from ptxemu.model.program import Form, Program
from ptxemu.model.spaces import Space
from ptxemu.observers.filter.runtime.duties import Duty, duties_of, duty_of
from ptxemu.observers.filter.state import Granules

_WIDEST_GRANULE, _WORD = 16, 4


def granules_of(program: Program) -> Granules:
    """A granule as large as the smallest write loses nothing: whoever else touches it does conflict with that."""
    in_shared = MBARRIER_BYTES if Duty.MBARRIER in program.derived(duties_of) else _WIDEST_GRANULE
    in_global = _WIDEST_GRANULE
    for form in {each.form for each in program.instructions if duty_of(each.form) is Duty.ACCESS}:
        size, is_read = _least_bytes(form), Act.LOADS in form.acts
        if _may_be_shared(form):
            # Reads of a word or more get whole granules too, so that their patterns always fit.
            in_shared = min(in_shared, max(size, _WORD) if is_read else size)
        if form.inputs[0].space in (Space.GLOBAL, Space.GENERIC) and not is_read:
            in_global = min(in_global, size)
    return Granules(in_shared, in_global)


def granules_for(program: Program, form: Form) -> Granules:
    """Only those that matter to an access, so that more programs can share its handler."""
    granules = program.derived(granules_of)
    is_global = any(each.space in (Space.GLOBAL, Space.GENERIC) for each in form.inputs)
    return Granules(granules.in_shared if _may_be_shared(form) else _WORD, granules.in_global if is_global else _WORD)


def _may_be_shared(form: Form) -> bool:
    return form.inputs[0].space in (Space.SHARED, Space.CLUSTER, Space.GENERIC)


def _least_bytes(form: Form) -> int:
    """That a lane moves in one aligned piece."""
    if Act.TENSOR_CORE in form.acts:
        return _WORD
    if Act.CONVERGES in form.acts:
        return _WIDEST_GRANULE
    if Act.COPIES in form.acts:
        size = dict(form.constants)["size"]
        assert isinstance(size, int)
        return size
    data = form.outputs[0] if Act.LOADS in form.acts else form.inputs[1]
    return sum(form.kinds[index].type.size for index in data.operands)
