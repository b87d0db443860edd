import numpy as np
import pytest

import ptxemu
from ptxemu.launch.kernel import executable_of, launch
from ptxemu.launch.preparation import Options
from ptxemu.observers.contacts import Contact, ContactLog, Habit
from tests.kernels import kernel


def logged(body, argument):
    log = ContactLog(is_dependent=False)
    launch(executable_of(kernel(body)), 1, 1, [argument], Options(), [log])
    return log


def test_a_fetch_reads_its_texel():
    log = logged("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%out, {3}];", ptxemu.Texture(np.zeros(8, np.int32)))
    [((_, contact), runs)] = log.touched.items()
    assert (contact, runs.starts[0] % 256, runs.stops[0] % 256) == (Contact.READS, 12, 16)


@pytest.mark.parametrize(("guard", "habits"), [("%p0", Habit.RELEASES), ("!%p0", Habit.NONE)])
def test_only_a_fence_that_runs_releases(guard, habits):
    assert logged(f"setp.eq.u32 %p0, %t, 0; @{guard} fence.acq_rel.gpu;", np.zeros(1)).habits == habits
