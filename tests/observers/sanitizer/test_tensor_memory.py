import pytest

from ptxemu.launch.kernel import executable_of
from ptxemu.observers.filter.runtime.duties import duty_of, refusal
from tests import kernels
from tests.isa.tensor.tcgen05.bench import COMMIT, instruction_descriptor
from tests.isa.tensor.tcgen05.snippets import ALLOC, COMPLETE, FREE, WAIT, kernel, launch, load, product, store
from tests.kernels import fault_of

SYNC = "bar.sync 0;"
COPY = "tcgen05.cp.cta_group::1.128x256b [%base + 16], %tile;"
OVERWRITE = "setp.eq.u32 %p1, %t, 77; @%p1 st.shared.b32 [%row], 0;"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
OTHER_PHASE = WAIT["phase"].replace("done", "other")
RELAXED_PHASE = WAIT["phase"].replace("parity", "parity.relaxed.cluster")


def wait_for_other(who):
    return f"{{ @!{who} bra X; W: mbarrier.try_wait.parity.relaxed.cta.shared.b64 %p1, [other], 0; @!%p1 bra W; X: }}"


# Each has an earlier access on line 1 and a later one on line 2. Between the bars is what it takes to order them.
HAZARDS = {
    "a load of sums": f"{product()} {WAIT['commit']} {SYNC} |{WAIT['phase']}|\n{load()} {WAIT['phase']}",
    "a later commit": f"{WAIT['commit']} {product()} |@%leader {COMMIT} [other]; {OTHER_PHASE}|"
    f"{SYNC} {WAIT['phase']}\n{load()}",
    "another thread's commit": f"{product(by='%second')} |@%second {COMMIT} [other];"
    f"{OTHER_PHASE}| {SYNC} {COMPLETE}\n{load()}",
    "a relaxed wait": f"{product()} {WAIT['commit']} {RELAXED_PHASE} |{AFTER}|\n{load()}",
    "an own store": f"{store(1)} |{WAIT['st']}|\n{load()}",
    "a store not waited for": f"{store(1)} |{WAIT['st']}| {SYNC}\n{product()} {COMPLETE}",
    "a store in another warp": f"{store(1)} {WAIT['st']} |{SYNC}|\n{product()} {COMPLETE}",
    "a load not waited for": f"{load()} mov.b32 %r0, 0; |{WAIT['ld']}| {SYNC}\n{product()} {COMPLETE}",
    "a factor in shared memory": f"{product()} {WAIT['commit']} {SYNC} |{WAIT['phase']}|\n{OVERWRITE} {WAIT['phase']}",
    "a copy's source": f"@%leader {COPY} {WAIT['commit']} {SYNC} |{WAIT['phase']}|\n{OVERWRITE} {WAIT['phase']}",
    "no proxy fence": f"{OVERWRITE} |fence.proxy.async;| {SYNC}\n{product()} {COMPLETE}",
    "a factor in tensor memory": f"@%leader {COPY} {product(a='[%base + 16]')} {WAIT['commit']} {SYNC} |"
    f"{WAIT['phase']}|\n{store(1, 16)} {WAIT['st']} {WAIT['phase']}",
    "freeing": f"{product()} {WAIT['commit']} |{WAIT['phase']}| {SYNC}\n{FREE} {SYNC} {ALLOC} {SYNC}",
    "a copy by another thread": f"@%leader {COPY} |{BEFORE}|"
    "@%leader mbarrier.arrive.relaxed.cta.shared.b64 _, [other];"
    f"{wait_for_other('%second')} {AFTER}\n{product(by='%second', a='[%base + 16]')} @%second {COMMIT} [done];"
    f"{WAIT['phase']}",
}


@pytest.mark.parametrize("name", HAZARDS)
def test_an_access_must_follow_the_end_of_an_asynchronous_one(name):
    before, mend, after = HAZARDS[name].split("|")
    fault = fault_of(launch, before + after, sanitize=True)
    assert (fault.kind, {fault.line, fault.other_line}) == ("async-hazard", {1, 2})
    assert fault.hint
    assert launch(before + mend + after, sanitize=True).warnings == []


def test_a_report_names_the_cells_and_the_missing_step():
    fault = fault_of(launch, f"{store(1, 3)} {SYNC}\n{product()} {COMPLETE}", sanitize=True)
    assert fault.message == "this write of tensor memory may overlap with the asynchronous write on line 1"
    assert "both touch column 3 of lanes 0-15" in fault.notes
    assert fault.hint == "its warp must run `tcgen05.wait::st` first"


def test_only_the_issuing_thread_need_have_waited_for_a_tile():
    fill = "@%second st.shared.b32 [tile + 400], 0; @%second fence.proxy.async;"
    hand_over = "@%second mbarrier.arrive.shared.b64 _, [other];" + wait_for_other("%leader").replace(
        ".relaxed.cta", ""
    )
    assert launch(f"{fill} {hand_over} {product()} {COMPLETE}", sanitize=True).warnings == []


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (f"@%leader {COPY} {product(a='[%base + 16]')} @%leader {COPY} {COMPLETE}", "products and copies in order"),
        (f"{product(d=16)} {product(a='[%base + 16]')} {COMPLETE}", "products and copies in order"),
        (f"{store(1)} {WAIT['st']} {load()} {store('%r0')} {WAIT['st']}", "staying behind its own earlier accesses"),
        (f"{store(1)} {WAIT['st']} {load()} {SYNC} {FREE} {SYNC} {ALLOC} {SYNC}", "once its results have been used"),
        (f"mov.b32 %mine, %base; {store(1)} {WAIT['st']}", "names lane 0 of tensor memory, but warp"),
        (
            f"{SYNC} {FREE} {ALLOC.replace('32;', '64;')} {FREE.replace('32;', '64;')} {ALLOC}",
            "after an allocation of 32",
        ),
    ],
)
def test_what_libraries_do_against_the_manual_only_warns(body, why):
    [warning] = launch(body, sanitize=True).warnings
    assert why in warning


def test_a_harmless_pair_of_lines_does_not_hide_a_harmful_one():
    """Warps 0 and 4 share a quarter. The first stores after its own load, and the second may load too."""
    body = f""".shared .b32 slots; .reg .b32 %base, %mine; .reg .pred %first; setp.lt.u32 %first, %t, 32; {ALLOC} {SYNC}
        ld.shared.b32 %base, [slots]; mov.b32 %mine, %base; shr.u32 %r1, %t, 5; mov.u32 %r2, 0;
        AGAIN: setp.eq.u32 %p2, %r2, 0; selp.u32 %r3, 0, ?, %p2; setp.eq.u32 %p1, %r1, %r3; @%p1 {load()} {SYNC}
        @!%first bra PAST; {store(1)} {WAIT["st"]} PAST: {SYNC}
        add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 2; @%p2 bra AGAIN; {FREE}"""

    def run(loader):
        return kernels.kernel(body.replace("?", loader), "", target="sm_100a")(1, 160, [], sanitize=True, chip="b200")

    assert run("0").warnings
    assert fault_of(run, "4").kind == "async-hazard"


def test_a_copy_may_overwrite_the_address_of_the_columns_with_no_fence():
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [%out + 496], 16, [done];"
    fetch = f"{SYNC} @%leader mbarrier.arrive.expect_tx.shared.b64 _, [done], 16; @%leader {copy} {{}} {SYNC}"
    assert launch(fetch.format("slots", WAIT["phase"]), sanitize=True).warnings == []
    [warning] = launch("ld.shared.b32 %r5, [tile];" + fetch.format("tile", WAIT["phase"]), sanitize=True).warnings
    assert "before the read" in warning


def test_another_warps_quarter_is_out_of_reach():
    fault = fault_of(launch, f"xor.b32 %mine, %mine, 0x400000; {store(1)}", sanitize=True)
    assert fault.kind == "out-of-bounds"
    assert f"warp {fault.warp} can reach only" in fault.message


SPARSE = "tcgen05.mma.sp.cta_group::1.kind::f16 [%base], %tile, %d1, [%base + 16], "
SPARSE += f"{instruction_descriptor(128, 8, at2=1)}, 0;"


def sparse(metadata):
    """B's four pieces of 16 bytes lie 128 bytes apart."""
    return (
        f"{store(metadata, 16)} {WAIT['st']} {SYNC} sub.u64 %d1, %tile, 0x780000; @%leader {SPARSE} {COMPLETE} {load()}"
    )


@pytest.mark.parametrize(
    ("body", "origin"),
    [
        (load(), "tensor memory that was never written"),
        (f"{product(accumulates=1)} {COMPLETE} {load()}", "tensor memory that was never written"),
        (f"{product(a='[%base + 16]')} {COMPLETE} {load()}", "tensor memory that was never written"),
        (f"{product(b='%spare')} {COMPLETE} {load()}", "shared memory that was never written"),
        (f"@%leader {COPY.replace('%tile', '%spare')} {COMPLETE} {load(16)}", "shared memory that was never written"),
        (f"{store('%r20')} {WAIT['st']} {load()}", "`%r20`, which was never written"),
        (f"{product(sums='f16')} {COMPLETE} {load()}", "the upper half of a cell"),
        (sparse(0x44444445), "invalid sparse metadata"),
    ],
)
def test_undefined_bits_pass_through_tensor_memory(body, origin):
    fault = fault_of(launch, body, sanitize=True)
    assert (fault.kind, fault.other_line) == ("uninitialized", 1)
    assert origin in str(fault)


def test_garbage_spoils_only_its_own_rows_and_columns():
    """Only the first 40 rows of `spare` are written."""
    rows = "mov.u32 %r1, spare; mad.lo.u32 %r1, %t, 16, %r1; setp.lt.u32 %p1, %t, 40;"
    halves = " ".join(f"@%p1 st.shared.v4.b32 [%r1 + {offset}], {{%t, %t, %t, %t}};" for offset in (0, 2048))
    fill = f"{rows} {halves} fence.proxy.async; {SYNC}"
    body = f"{fill} {product(a='%spare')} {COMPLETE} {load()} setp.ge.u32 %p1, %t, {{}}; @%p1 mov.b32 %r0, 0;"
    assert launch(body.replace("{};", "40;"), sanitize=True).warnings == []
    fault = fault_of(launch, body.replace("{};", "41;"), sanitize=True)
    assert (fault.kind, fault.warp, fault.lanes) == ("uninitialized", 1, (8,))


@pytest.mark.parametrize(
    "body", [f"{product(sums='f16')} {COMPLETE} {load()} and.b32 %r0, %r0, 0xFFFF;", sparse(0x4444EE89)]
)
def test_what_is_defined_raises_no_alarm(body):
    assert launch(body, sanitize=True).warnings == []


def test_the_filter_leaves_every_tcgen05_instruction_to_the_exact_sanitizer():
    relinquish = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
    body = f"{relinquish} {store(1)} {WAIT['st']} {BEFORE} {AFTER} {COPY} {product()} {COMPLETE} {load()}"
    program = executable_of(kernel(body)).link()
    forms = {each.form for each in program.instructions if each.form.opcode == "tcgen05"}
    assert len(forms) == 12
    assert not any(map(duty_of, forms))
    assert refusal(program)


def test_each_block_of_a_large_grid_starts_afresh():
    """All but the last block write the column that the last one reads."""
    others = f"{store(1)} {WAIT['st']} {SYNC} {FREE} ret;"
    body = f"mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 299; @%p1 bra LAST; {others} LAST: {load()}"
    fault = fault_of(launch, body, grid=300, sanitize=True)
    assert (fault.kind, fault.block) == ("uninitialized", (299, 0, 0))
