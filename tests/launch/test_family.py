import numpy as np
import pytest

import ptxemu
from ptxemu.launch.family import LaunchFamily
from ptxemu.launch.kernel import executable_of
from ptxemu.launch.preparation import Options, prepare

DECLARATIONS = """.version 8.0
.target sm_90
.address_size 64
.extern .func (.param .b64 r) __cudaCDP2GetParameterBufferV2(
    .param .b64 kernel, .param .align 4 .b8 grid[12], .param .align 4 .b8 block[12], .param .b32 shared);
.extern .func (.param .b32 r) __cudaCDP2LaunchDeviceV2(.param .b64 buffer, .param .b64 stream);
.extern .func (.param .b32 r) __cudaCDP2GetLastError();
.extern .func (.param .b32 r) __cudaCDP2StreamCreateWithFlags(.param .b64 stream, .param .b32 flags);
.extern .func (.param .b32 r) __cudaCDP2EventCreateWithFlags(.param .b64 event, .param .b32 flags);
.extern .func (.param .b32 r) __cudaCDP2EventRecord(.param .b64 event, .param .b64 stream);
.extern .func (.param .b32 r) __cudaCDP2StreamWaitEvent(.param .b64 stream, .param .b64 event, .param .b32 flags);
.extern .func (.param .b32 r) __cudaCDP2MemsetAsync(.param .b64 p, .param .b32 x, .param .b64 n, .param .b64 stream);
"""
TAIL, FIRE_AND_FORGET = 3, 4


def entry(name, body):
    return f""".entry {name}(.param .u64 log, .param .u32 mark) {{ .reg .b64 %log, %q, %s; .reg .b32 %mark, %r;
        .reg .pred %p; ld.param.u64 %log, [log]; ld.param.u32 %mark, [mark]; {body} }}"""


def child(name, mark, stream=0, threads=1):
    return f"""{{ .param .align 4 .b8 g[12], b[12];
        st.param.b32 [g], 1; st.param.b32 [g+4], 1; st.param.b32 [g+8], 1;
        st.param.b32 [b], {threads}; st.param.b32 [b+4], 1; st.param.b32 [b+8], 1;
        mov.u64 %q, {name}; call (%q), __cudaCDP2GetParameterBufferV2, (%q, g, b, 0);
        st.u64 [%q], %log; st.u32 [%q+8], {mark}; call (%r), __cudaCDP2LaunchDeviceV2, (%q, {stream}); }}"""


APPEND = "atom.add.u32 %r, [%log], 1; mad.wide.u32 %q, %r, 4, %log; st.u32 [%q+4], %mark;"
NOTE = entry("note", APPEND)


def program(*entries):
    return DECLARATIONS + NOTE + "".join(entries)


def log_of(*entries, room=8, **options):
    log = np.zeros(room, np.int32)
    ptxemu.assemble(program(*entries)).kernel("root")(1, 1, [log, 0], **options)
    return log[1 : 1 + log[0]].tolist()


NESTED = (
    entry("middle", child("note", 3, TAIL) + child("note", 2, FIRE_AND_FORGET)),
    entry("root", child("note", 5, TAIL) + child("middle", 0) + child("note", 4, threads=2) + APPEND),
)


@pytest.mark.parametrize("sanitize", [False, True])
def test_a_child_ends_with_its_descendants_and_tail_launches_come_last(sanitize):
    assert log_of(*NESTED, sanitize=sanitize) == [0, 2, 3, 4, 4, 5]


def test_a_chain_of_tail_launches_can_be_long():
    body = f"{APPEND} add.u32 %mark, %mark, 1; setp.eq.u32 %p, %mark, 1200; @%p ret; {child('root', '%mark', TAIL)}"
    assert log_of(entry("root", body), room=1201) == list(range(1200))


def test_more_pending_launches_than_a_gpu_has_room_for_earn_a_warning():
    kernel = ptxemu.assemble(program(entry("root", child("note", 1)))).kernel("root")
    for threads, warnings in (4, 0), (5, 1):
        arguments, options = [np.zeros(1, np.int32), 0], Options()
        with prepare(executable_of(kernel), 1, threads, arguments, options) as runner:
            LaunchFamily(executable_of(kernel), options, most_pending=4).adopt(runner.execution)
            runner.run()
        assert ["more than 4 launches" in each for each in runner.execution.warnings] == [True] * warnings


def test_a_bad_launch_is_the_threads_last_error_once():
    note_error = f"call (%mark), __cudaCDP2GetLastError, (); {APPEND}"
    body = child("note", 7, threads=2000) + 2 * note_error + child("note", 7, stream=99) + note_error
    assert log_of(entry("root", body)) == [9, 0, 1]


def test_a_fill_takes_its_turn_in_a_stream_of_the_kernels_own():
    body = f""".local .b64 made; cvta.local.u64 %q, made; call (%r), __cudaCDP2StreamCreateWithFlags, (%q, 1);
        ld.local.u64 %s, [made]; {child("note", 7, "%s")}
        add.u64 %q, %log, 5; call (%r), __cudaCDP2MemsetAsync, (%q, 1, 1, %s);"""
    assert log_of(entry("root", body), sanitize=True) == [0x107]


def test_a_childs_fault_is_raised():
    with pytest.raises(ptxemu.KernelFault, match="out-of-bounds"):
        log_of(entry("root", child("note", 7, threads=8)))


def test_it_is_refused_where_the_children_would_go_unobserved():
    with pytest.raises(ptxemu.UnsupportedError, match="dynamic parallelism"):
        log_of(*NESTED, profile=True)


def test_a_fill_of_what_its_parent_then_freed_is_a_fault():
    heap = ".extern .func (.param .b64 r) malloc(.param .b64 size); .extern .func free(.param .b64 address);"
    body = "call (%q), malloc, (4); call (%r), __cudaCDP2MemsetAsync, (%q, 1, 4, 0); call free, (%q);"
    with pytest.raises(ptxemu.KernelFault, match="freed before its turn"):
        log_of(heap, entry("root", body))
