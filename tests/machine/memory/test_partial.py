import numpy as np
import pytest

import ptxemu


def loading(mask, load="ld.global.v4.u32", before=""):
    """The block's first thread copies 16 bytes from `source`."""
    pragma = f'.pragma "used_bytes_mask {mask}";' if mask else ""
    return ptxemu.assemble(f"""
        .version 8.3
        .target sm_90
        .address_size 64
        .entry k(.param .u64 source, .param .u64 target) {{
            .reg .u64 %s, %t; .reg .b32 %r<4>; .reg .pred %is_other;
            ld.param.u64 %s, [source]; ld.param.u64 %t, [target];
            mov.u32 %r0, %tid.x; setp.ne.u32 %is_other, %r0, 0;
            {before}
            @%is_other exit;
            {pragma}
            {load} {{%r0, %r1, %r2, %r3}}, [%s];
            st.global.v4.u32 [%t], {{%r0, %r1, %r2, %r3}};
        }}""").kernel()


@pytest.mark.parametrize("sanitize", [False, True])
@pytest.mark.parametrize(("mask", "size", "load"), [("4095", 12, "ld.global.v4.f32"), ("0x7f", 7, "ld.v4.u32")])
def test_unused_bytes_may_lie_past_the_end(mask, size, load, sanitize):
    source, target = np.arange(1, size + 1, dtype=np.uint8), np.zeros(16, np.uint8)
    loading(mask, load)(1, 1, [source, target], sanitize=sanitize)
    assert target[:size].tolist() == source.tolist()
    with pytest.raises(ptxemu.KernelFault, match="out of bounds"):
        loading(mask, load)(1, 1, [source[:-1].copy(), target], sanitize=sanitize)


def test_the_pragma_is_only_for_the_next_instruction():
    with pytest.raises(ptxemu.KernelFault, match="out of bounds"):
        loading(None, before='.pragma "used_bytes_mask 15";')(1, 1, [np.zeros(3, np.uint32), np.zeros(4, np.uint32)])


def test_the_whole_load_must_be_aligned():
    with pytest.raises(ptxemu.KernelFault, match="misaligned"):
        loading("0xfff", before="add.u64 %s, %s, 8;")(1, 1, [np.zeros(8, np.uint32), np.zeros(4, np.uint32)])


def test_only_used_bytes_can_race():
    arguments, write = [np.arange(4, dtype=np.uint32), np.zeros(4, np.uint32)], "@%is_other st.u32 [%s + 8], 9;"
    loading("0xf0ff", before=write)(1, 2, arguments, sanitize=True)
    assert arguments[1][[0, 1, 3]].tolist() == [0, 1, 3]
    with pytest.raises(ptxemu.KernelFault, match="race"):
        loading("0xfff", before=write)(1, 2, arguments, sanitize=True)


def test_the_profile_counts_the_whole_load():
    arguments = [np.zeros(4, np.uint32), np.zeros(4, np.uint32)]
    partial, whole = (loading(mask)(1, 1, arguments, profile=True).profile for mask in ("0xfff", None))
    assert partial.counters == whole.counters


def test_used_bytes_that_were_never_written_are_followed():
    with pytest.raises(ptxemu.KernelFault, match="uninitialized"):
        loading("0xfff")(1, 1, [ptxemu.empty(3, np.uint32), np.zeros(4, np.uint32)], sanitize=True)
