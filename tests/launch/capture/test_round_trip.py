"""A captured launch does what the original did, with nothing but its folder."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import ptxemu
import ptxemu.testing
from ptxemu.launch.capture.keeping import FaultKeeper
from tests.commands import PROGRAMS, SAXPY, command, write
from tests.kernels import fault_of, kernel, kernel_text
from tests.systems import native

pytestmark = pytest.mark.usefixtures("scratch", "new_device")


def replayed(name, *, folder="cap", flags=""):
    """A buffer after the launch has run from a folder that was sent elsewhere."""
    shutil.move(folder, "sent away")
    command(f"run 'sent away' --save {name}=result.npy {flags}")
    shutil.rmtree("sent away")
    return np.load("result.npy")


def test_the_folder_holds_one_ptx_file_and_the_arrays_as_they_were():
    x, y = np.arange(1000, dtype=np.float32), np.ones((10, 100), np.float32)
    ptxemu.assemble(SAXPY).kernel()(4, 256, [1000, 0.1, x, y], capture="cap")
    assert sorted(each.name for each in Path("cap").iterdir()) == ["launch.json", "saxpy.ptx", "x.npy", "y.npy"]
    assert np.array_equal(np.load("cap/y.npy"), np.ones((10, 100), np.float32))
    assert "--arg n=1000 --arg a=0.10000000149011612 --arg x=@x --arg y=@y" in Path("cap/saxpy.ptx").read_text()
    command("run cap/saxpy.ptx --arg n=1 --expect y=1")
    assert np.array_equal(replayed("y"), y)


@pytest.mark.parametrize("name", ["hopper_gemm", "rotate_image", "histogram", "split_k", "mma_gemm"])
def test_a_program_gives_the_same_output_again(name):
    first = command(f"run {PROGRAMS / name}.ptx --launch 1 --no-expect --capture cap")
    assert first.stdout and command("run cap").stdout == first.stdout


def test_arguments_that_overlap_still_do():
    whole = np.arange(8, dtype=np.uint32)
    k = kernel("st.global.u32 [%b], 77; ld.global.u32 %r0, [%a+12]; st.global.u32 [%b+-4], %r0;", "a b")
    k(1, 1, [whole[:6], whole[3:]], capture="cap")
    assert replayed("a").tolist() == whole[:6].tolist() == [0, 1, 77, 77, 4, 5]


@pytest.mark.parametrize("disguise", [0, 0x5555_5555_5555_5555])
def test_a_pointer_in_memory_leads_to_an_array_of_an_earlier_launch(disguise):
    table, far, stranger = np.zeros(1, np.uint64), np.array([5, 6], np.uint32), np.full(9, 0xAB, np.uint8)
    kernel(f"xor.b64 %d0, %far, {disguise}; st.global.u64 [%table], %d0;", "table far other")(
        1, 1, [table, far, stranger]
    )
    out = np.zeros(1, np.uint32)
    body = f"""ld.global.u64 %d0, [%table]; xor.b64 %d0, %d0, {disguise};
        atom.global.add.u32 %r0, [%d0+4], 1; st.global.u32 [%out], %r0;"""
    kernel(body, "table out")(1, 1, [table, out], capture="cap")
    assert not any(stranger.tobytes() in each.read_bytes() for each in Path("cap").iterdir())
    assert replayed("out").tolist() == [6] and far[1] == 7


def test_numbers_that_look_like_a_pointer_take_nobody_along():
    address, secret = np.zeros(1, np.uint64), np.full(9, 0xAB, np.uint8)
    kernel("st.global.u64 [%out], %secret;", "out secret")(1, 1, [address, secret])
    kernel("")(1, 1, [address.view(np.int32).copy()], capture="cap")
    assert not any(secret.tobytes() in each.read_bytes() for each in Path("cap").iterdir())


def test_a_struct_and_a_table_keep_their_pointers():
    text = """.version 8.0 .target sm_90 .address_size 64 .entry k(.param .align 8 .b8 p[24], .param .f32 f) {
        .reg .b64 %a, %b; .reg .b32 %n, %x; ld.param.u32 %n, [p]; ld.param.u64 %a, [p+8]; ld.param.u64 %b, [p+16];
        ld.u64 %b, [%b+8]; ld.u32 %x, [%b]; add.u32 %x, %x, %n; st.u32 [%a], %x;
        ld.param.b32 %x, [f]; st.u32 [%a+4], %x; }"""
    out, nan = np.zeros(2, np.uint32), np.frombuffer(struct.pack("I", 0x7FC01234), np.float32)[0]
    table = [np.ones(1, np.uint32), np.array([40], np.uint32)]
    ptxemu.assemble(text).kernel()(1, 1, [(np.int32(2), out, table), nan], capture="cap")
    assert replayed("p.1").tolist() == [42, 0x7FC01234]


def test_variables_functions_and_the_heap_are_as_they_stood():
    before = """.extern .func (.param .u64 p) malloc(.param .u64 n); .func (.reg .u32 r) nine() { mov.u32 r, 9; }
        .global .u64 block; .global .u64 function = nine; .global .u32 idle = 3; .const .u32 scale;
        .entry fill() { .reg .b64 %p; call (%p), malloc, (8); st.u32 [%p], 100; st.global.u64 [block], %p; }"""
    body = """ld.global.u64 %d0, [block]; atom.add.u32 %r0, [%d0], 1; ld.const.u32 %r1, [scale];
        ld.global.u64 %d1, [function]; f: .callprototype (.reg .u32 _) _ (); call (%r2), %d1, (), f;
        ld.global.u32 %r3, [idle]; st.global.v4.u32 [%out], {%r0, %r1, %r2, %r3};
        call (%d2), malloc, (8); st.global.v2.u64 [%out+16], {%d1, %d2};"""
    ptxemu.assemble(kernel_text("", before=before)).variable("idle", "u4")  # It takes the first addresses.
    module, out = ptxemu.assemble(kernel_text(body, before=before)), np.zeros(8, np.uint32)
    module.variable("scale", "u4")[0] = 7
    module.kernel("fill")(1, 1)
    module.kernel("k")(1, 1, [out], capture="cap")
    assert not Path("cap/idle.npy").exists()
    assert replayed("out").tolist() == out.tolist() and out[:4].tolist() == [100, 7, 9, 3]


def test_what_was_unwritten_still_is():
    for offset, status in (0, 0), (1, 1):
        k = kernel(f"ld.global.u8 %r0, [%a+{offset}]; st.global.u32 [%out], %r0; st.global.u32 [%a], 0;", "a out")
        copy = ptxemu.empty(4, np.uint8)
        kernel("st.global.u8 [%out], 0xF7;")(1, 1, [copy], sanitize=True)  # That happens to be the pattern.
        try:
            k(1, 1, [copy, np.zeros(1, np.uint32)], sanitize=True, capture="cap")
        except ptxemu.KernelFault:
            assert status
        assert ("fault[uninitialized]" in command("run cap", status=status).stderr) == bool(status)


def test_a_texture_with_levels():
    levels = [np.full((4 >> level, 4 >> level), level + 0.5, np.float32) for level in range(3)]
    body = """tex.level.2d.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%image, {0f3F000000, 0f3F000000}], 0f3FC00000;
        st.global.f32 [%out], %f0;"""
    out, texture = np.zeros(1, np.float32), ptxemu.Texture(levels, filter="linear", mip_filter="linear")
    kernel(body, "image out")(1, 1, [texture, out], capture="cap")
    assert replayed("out").tolist() == out.tolist() == [2.0]


def test_the_launch_keeps_its_options():
    options = {"shared_mem": 64, "cluster": 2, "fmad": False, "seed": 5, "max_steps": 999, "threads": 1}
    body = "mov.u32 %r0, %dynamic_smem_size; mov.u32 %r1, %cluster_nctarank; st.global.v2.u32 [%out], {%r0, %r1};"
    checks = ptxemu.Checks(kinds=["race"], ignore_lines=["<ptx>:1", "it's a.cu:7"], keep_going=True)
    kernel(body)(4, 2, [np.zeros(2, np.uint32)], sanitize=checks, capture="cap", **options)
    comments = Path("cap/k.ptx").read_text()
    for flag in "--no-fmad", "--seed 5", "--max-steps 999", "--threads 1", "--check race", "--keep-going":
        assert flag in comments
    assert replayed("out").tolist() == [64, 2]
    kernel("mov.u32 %r0, %nsmid; st.global.u32 [%out], %r0;", target="sm_80")(
        2, 1, [out := np.zeros(1, np.uint32)], chip="a100", cooperative=True, capture="cap"
    )
    assert "--cooperative" in Path("cap/k.ptx").read_text() and replayed("out").tolist() == out.tolist() == [108]


def test_linked_files_come_along_and_faults_keep_their_lines():
    head = ".version 8.0\n.target sm_90\n.address_size 64\n"
    write("lib.ptx", head + ".visible .func f() {\n.reg .b64 %p; mov.u64 %p, 0;\nst.u32 [%p], 1;\n}")
    write("main.ptx", "// ptxemu: --block 1 --link lib.ptx\n" + head + ".extern .func f(); .entry k() { call f; }")
    command("run main.ptx --capture cap", status=1)
    Path("lib.ptx").unlink()
    assert len([*Path("cap").glob("*.ptx")]) == 1
    assert "lib.ptx.linked:6:1: fault[out-of-bounds]" in command("run cap", status=1).stderr


def test_source_lines_come_along_and_no_others():
    source = write("k.cu", "int password = 1234;\n" + "\n" * 20 + "out[99] = 1; // the bad line\n").resolve()
    k = kernel("\n.loc 1 22 1\nst.global.u32 [%out+396], 1;", before=f'\n.file 1 "{source}"\n')
    fault_of(k, 1, 1, [np.zeros(1, np.uint32)], capture="cap")
    source.write_text("somebody else's file\n" * 30)
    assert "the bad line" in command("run cap", status=1).stderr
    assert not any(b"password" in each.read_bytes() for each in Path("cap").iterdir())


def test_a_stale_pointer_is_still_known_for_what_it_is():
    table = np.zeros(1, np.uint64)
    kernel("st.global.u64 [%out], %gone;", "out gone")(1, 1, [table, np.zeros(4)])
    fault = fault_of(kernel("ld.global.u64 %d0, [%out]; st.global.u32 [%d0], 1;"), 1, 1, [table], capture="cap")
    assert "no longer exists" in str(fault) and "no longer exists" in command("run cap", status=1).stderr


def test_a_kept_launch_has_a_large_array_as_it_was_before_all_the_writes():
    body = """mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 256, %t; mad.wide.u32 %d0, %r0, 4, %out;
        ld.global.u32 %r1, [%d0]; add.u32 %r1, %r1, 1; st.global.u32 [%d0], %r1;"""
    k, out, keeper = kernel(body), np.arange(1 << 20, dtype=np.uint32), FaultKeeper("kept")
    k(4096, 256, [out], capture=keeper)
    assert not Path("kept").exists() and np.array_equal(out, np.arange(1 << 20) + 1)
    for _ in range(2):
        assert native("ptxemu debug kept/k-1") in str(fault_of(k, 4097, 256, [out], capture=keeper))
    assert [each.name for each in Path("kept").iterdir()] == ["k-1"]
    assert np.array_equal(np.load("kept/k-1/out.npy"), np.arange(1 << 20) + 1)
    assert "block (4096, 0, 0)" in command("run kept", status=1).stderr


def test_the_debugger_takes_a_folder_and_writes_one():
    command(f"debug {PROGRAMS}/saxpy.ptx --capture cap", input="step 3\nreverse-step\nquit\n")
    assert "2.0" in command("debug cap", input="x/1 x[2]\n").stdout


def test_exploring_captures_the_seed_that_differs():
    k = kernel("st.global.u32 [%out], %t;")
    with pytest.raises(ptxemu.testing.ScheduleDependence) as caught:
        ptxemu.testing.explore(k, 1, 128, [np.zeros(1, np.uint32)], capture="cap")
    assert f"--seed {caught.value.seed}" in Path("cap/k.ptx").read_text()
