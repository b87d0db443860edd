import pytest

from tests.kernels import fault_of, kernel
from tests.observers.sanitizer.verdicts import verdict, verdicts

LOW = "setp.lt.u32 %p0, %t, 16;"


@pytest.mark.parametrize(
    ("bug", "mend"),
    [
        ("bar.sync 0;", "barrier.sync 0;"),
        ("barrier.cluster.arrive.aligned;", "barrier.cluster.arrive;"),
    ],
)
def test_aligned_barriers_in_two_arms(bug, mend):
    body = f"{LOW} @%p0 bra ARM; ? bra END;\nARM: ? END: mov.u32 %r0, 0;"
    assert verdicts(body, bug, mend) == (("divergence", 1, 2), None)


@pytest.mark.parametrize("body", ["@%p0 bra PAST;\nbar.sync 0;\nPAST: st.global.u32 [%mine], 1;", "\n@%p0 bar.sync 0;"])
def test_part_of_a_warp_skips_a_barrier(body):
    assert verdicts(f"setp.lt.u32 %p0, %t, ?; {body}", "16", "32") == (("divergence", 2), None)


@pytest.mark.parametrize("leave", ["@%p0 bra END;", "@!%p0 bra STAY; bra.uni HOP; HOP: bra.uni END; STAY:"])
def test_lanes_may_exit_before_a_barrier(leave):
    assert verdict(f"{LOW} {leave} bar.sync 0; st.global.u32 [%mine], 1; END: ret;") is None


def test_warps_must_agree_on_a_barriers_count():
    body = "setp.lt.u32 %p0, %t, 32; selp.u32 %r0, ?, 64, %p0; bar.sync 1, %r0;"
    assert verdicts(body, "96", "64") == (("divergence", 1), None)


@pytest.mark.parametrize("collective", ["bar.warp.sync %r0;", "vote.sync.any.pred %p1, %p0, %r0;"])
@pytest.mark.parametrize("bug", ["0xffff", "0xffffffff"])
def test_member_masks(collective, bug):
    body = f"{LOW} selp.b32 %r0, 0xffff, ?, %p0; {collective}"
    assert verdicts(body, bug, "0xffff0000", 32) == (("divergence", 1), None)


def test_warps_may_not_mix_a_reduction_with_a_plain_barrier():
    vote = "bar.red.popc.u32 %r0, 0, %p0;"
    body = f"setp.lt.u32 %p0, %t, 32; @%p0 {vote} @!%p0 ? bar.sync 0;"
    assert [verdict(body.replace("?", each)) for each in ("bar.sync 0;", vote)] == [("divergence", 1), None]


def test_the_lanes_of_a_warp_must_name_one_barrier():
    body = "shr.u32 %r1, %t, ?; bar.sync %r1, 32;"
    assert [verdict(body.replace("?", shift)) for shift in ("4", "5")] == [("divergence", 1), None]


@pytest.mark.parametrize("place", ["[%r1], 16", "[%s], %r2"])
def test_the_lanes_of_a_wmma_must_agree_on_its_place(place):
    body = "shr.u32 %r0, %t, ?; mad.lo.u32 %r1, %r0, 32, %s; mad.lo.u32 %r2, %r0, 16, 16;"
    body += f"wmma.load.c.sync.aligned.row.m16n16k16.shared.f16 {{%r4, %r5, %r6, %r7}}, {place};"
    assert verdicts(body, "4", "5") == (("divergence", 1), None)


def test_the_spare_lanes_of_an_ldmatrix_need_addresses_up_to_sm_75():
    body = """.shared .align 16 .b8 tile[128]; mov.u32 %r1, tile; and.b32 %r2, %t, {}; mad.lo.u32 %r1, %r2, 16, %r1;
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%r1];"""

    def run(mask, target):
        return kernel(body.format(mask), "", target=target)(1, 32, [], sanitize=True)

    assert list(fault_of(run, 31, "sm_75").lanes) == list(range(8, 32))
    assert not run(7, "sm_75").warnings and not run(31, "sm_80").warnings
