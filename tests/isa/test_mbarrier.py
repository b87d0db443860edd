import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.kernels import UNWRITTEN, kernel

SHARED = ".shared .align 8 .b64 bar[32]; .shared .align 16 .b32 tile[256];"
OWN_BARRIER = "mov.u32 %r0, bar; mad.lo.u32 %r0, %t, 8, %r0;"
OWN_WORD = "mad.wide.u32 %d0, %t, 4, %out;"


def wait(parity=0, barrier="bar", label="wait"):
    return f"{label}: mbarrier.try_wait.parity.shared.b64 %p0, [{barrier}], {parity}; @!%p0 bra {label};"


class Model:
    """An mbarrier as plain counters."""

    def __init__(self, count):
        self.expected = self.pending = count
        self.bytes = self.phase = 0

    def step(self, operation, amount):
        if operation == "arrive_drop":
            self.expected -= amount
        if operation in ("arrive", "arrive_drop"):
            self.pending -= amount
        else:
            self.bytes += -amount if operation == "complete_tx" else amount
            self.pending -= operation == "arrive.expect_tx"
        if self.pending == self.bytes == 0:
            self.phase, self.pending = self.phase + 1, self.expected

    def legal_steps(self):
        sizes = st.integers(0, 5000) | st.just(min(abs(self.bytes), 5000))
        steps = {"expect_tx": sizes, "complete_tx": sizes}
        if self.pending:
            steps |= {"arrive": st.integers(1, self.pending), "arrive.expect_tx": sizes}
        if most := min(self.pending, self.expected - 1):
            steps["arrive_drop"] = st.integers(1, most)
        return st.one_of([st.tuples(st.just(operation), amounts) for operation, amounts in steps.items()])


@given(st.integers(1, 5), st.data())
def test_phases_follow_a_model_of_counters(count, data):
    model, lines, expected = Model(count), [], []
    for index in range(data.draw(st.integers(1, 25))):
        operation, amount = data.draw(model.legal_steps())
        before, arrives = model.phase, operation.startswith("arrive")
        model.step(operation, amount)
        lines += [
            f"mbarrier.{operation}.shared.b64 {'%d1, ' * arrives}[bar], {amount};",
            "mbarrier.test_wait.parity.shared.b64 %p0, [bar], 0; selp.u32 %r1, 1, 0, %p0;",
            "mbarrier.test_wait.shared.b64 %p0, [bar], %d1; @%p0 add.u32 %r1, %r1, 2;" * arrives,
            f"st.u32 [%out + {4 * index}], %r1;",
        ]
        expected.append(model.phase % 2 + 2 * (arrives and model.phase > before))
    out = np.zeros(len(expected), np.uint32)
    kernel(f"{SHARED} mbarrier.init.shared.b64 [bar], {count}; {' '.join(lines)}")(1, 1, [out])
    assert out.tolist() == expected


def test_lanes_arrive_in_order_and_each_sees_the_count_before_it():
    out = np.zeros(32, np.uint32)
    kernel(f"""{SHARED} {OWN_WORD} mbarrier.init.shared.b64 [bar], 100; bar.sync 0;
        mbarrier.arrive.noComplete.shared.b64 %d1, [bar], 2; mbarrier.pending_count.b64 %r1, %d1; st.u32 [%d0], %r1;
    """)(1, 32, [out])
    assert out.tolist() == list(range(100, 36, -2))


@pytest.mark.parametrize("seed", [None, 1])
def test_each_lane_can_wait_for_the_one_above_it(seed):
    out = np.zeros(32, np.uint32)
    kernel(f"""{SHARED} {OWN_BARRIER} {OWN_WORD} mbarrier.init.shared.b64 [%r0], 1; bar.sync 0;
        mov.u32 %r1, 0; setp.eq.u32 %p1, %t, 31; @%p1 bra go; {wait(barrier="%r0 + 8")} ld.u32 %r1, [%d0 + 4];
        go: add.u32 %r1, %r1, 1; st.u32 [%d0], %r1; mbarrier.arrive.shared.b64 _, [%r0];
    """)(1, 32, [out], seed=seed)
    assert out.tolist() == list(range(32, 0, -1))


@pytest.mark.parametrize(("arrival", "count"), [("arrive.noinc", 32), ("arrive", 1)])
def test_a_barrier_lands_only_the_copies_issued_before_its_arrival(arrival, count):
    out = np.arange(1, 97, dtype=np.uint32)
    kernel(f"""{SHARED} {OWN_WORD} mov.u32 %r0, tile; mad.lo.u32 %r0, %t, 4, %r0;
        mbarrier.init.shared.b64 [bar], {count}; bar.sync 0;
        cp.async.ca.shared.global [%r0], [%d0], 4;
        cp.async.mbarrier.{arrival}.shared.b64 [bar];
        cp.async.ca.shared.global [%r0 + 128], [%d0], 4;
        setp.eq.u32 %p1, %t, {0 if count == 1 else 99}; @%p1 mbarrier.arrive.shared.b64 _, [bar];
        ld.shared.u32 %r1, [%r0]; {wait()} ld.shared.u32 %r2, [%r0]; ld.shared.u32 %r3, [%r0 + 128];
        cp.async.wait_all; st.u32 [%d0], %r1; st.u32 [%d0 + 128], %r2; st.u32 [%d0 + 256], %r3;
    """)(1, 32, [out])
    assert out.tolist() == [UNWRITTEN] * 32 + list(range(1, 33)) + [UNWRITTEN] * 32


def test_a_wait_that_cannot_end_reports_the_barrier():
    stuck = kernel(f"""{SHARED} mbarrier.init.shared.b64 [bar + 8], 3;
        mbarrier.arrive.expect_tx.shared.b64 _, [bar + 8], 48;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%out], 32, [bar + 8];
        {wait(barrier="bar + 8")}""")
    with pytest.raises(ptxemu.KernelFault) as caught:
        stuck(1, 1, [np.zeros(8, np.uint32)])
    assert (caught.value.kind, caught.value.line) == ("deadlock", 4)
    assert "offset 8 of `bar`" in str(caught.value)
    assert "parity 0, with 2 of 3 arrivals pending and 16 bytes outstanding" in str(caught.value)


def backing_off(limit):
    """Polls as `cuda::barrier` does, sleeping and reading the clock, but gives up after `limit` nanoseconds."""
    return kernel(f"""{SHARED} mbarrier.init.shared.b64 [bar], 1;
        poll: mbarrier.test_wait.parity.shared.b64 %p0, [bar], 0; nanosleep.u32 1000000; mov.u64 %d1, %globaltimer;
        setp.gt.or.u64 %p0, %d1, {limit}, %p0; @!%p0 bra poll; st.u64 [%out], %d1;""")


def test_a_wait_that_reads_the_clock_may_time_out_but_not_go_on_forever():
    out = np.zeros(1, np.uint64)
    backing_off(30 * 10**9)(1, 1, [out])
    assert out[0] > 30 * 10**9
    with pytest.raises(ptxemu.KernelFault, match="1 of 1 arrivals pending"):
        backing_off(2**63)(1, 1, [out])


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        ("mbarrier.arrive.shared.b64 _, [bar + 8];", "uninitialized", "never initialised"),
        (f"mbarrier.inval.shared.b64 [bar]; {wait()}", "uninitialized", "invalidated"),
        ("mbarrier.arrive.shared.b64 _, [bar], 3;", "invalid-operand", "more threads arrive"),
        ("mbarrier.arrive.noComplete.shared.b64 _, [bar], 2;", "invalid-operand", "completes"),
        ("mbarrier.init.shared.b64 [bar], 0;", "invalid-operand", "1 to 1048575 arrivals, not 0"),
        ("mbarrier.expect_tx.shared.b64 [bar], 1048576;", "invalid-operand", "at most 1048575 bytes"),
        ("mbarrier.arrive.b64 _, [%out];", "invalid-operand", "not in the cluster's shared memory"),
        ("mbarrier.arrive.shared.b64 _, [bar + 4];", "misaligned", "multiple of 8"),
    ],
)
def test_misuse_is_a_fault(misuse, kind, message):
    with pytest.raises(ptxemu.KernelFault, match=message) as caught:
        kernel(f"{SHARED} mbarrier.init.shared.b64 [bar], 2;\n{misuse}")(1, 1, [np.zeros(2, np.uint32)])
    assert (caught.value.kind, caught.value.line) == (kind, 2)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("mbarrier.arrive.shared::cluster.b64 %d1, [%r1];", "has no result"),
        ("mbarrier.arrive.release.shared.b64 _, [%r1];", "together"),
        ("mbarrier.try_wait.parity.shared.b64 %p0, [%r1], 2;", "0 or 1"),
    ],
)
def test_invalid_forms_are_refused(statement, message):
    with pytest.raises(ptxemu.AssemblyError, match=message):
        kernel(statement)


@pytest.mark.parametrize(("layout", "tests"), [("v0", [1, 0]), ("v1", [0, 1])])
def test_an_mbarrier_knows_its_layout(layout, tests):
    body = f"{SHARED} mbarrier.init.layout::{layout}.shared.b64 [bar], 2;"
    for each in 0, 1:
        body += f"mbarrier.check_layout.layout::v{each}.shared::cta.b64 %p1, [bar];"
        body += f"selp.u32 %r1, 1, 0, %p1; st.u32 [%out + {4 * each}], %r1;"
    kernel(body, version=9.3)(1, 1, [out := np.zeros(2, np.uint32)])
    assert out.tolist() == tests
