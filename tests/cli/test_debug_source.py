"""The debugger on CUDA C++."""

import pytest

import ptxemu
from ptxemu.launch.module import source_of
from tests.commands import command, write
from tests.extras import require, require_host_compiler

require("cuda")

SOURCE = """struct Pair { float low, high; };
__device__ __forceinline__ float scaled(float v, int by) {
    float product = v * by;
    return product + 1;
}
__device__ __noinline__ float total(Pair pair) {
    return scaled(pair.low, 2) + pair.high;
}
__global__ void k(const float* x, float* out) {
    __shared__ float tile[4][8];
    int t = threadIdx.x; // \x1b[2J
    Pair pair = {x[t], 3 * x[t]};
    float sum = scaled(__shfl_xor_sync(~0u, pair.low, 1), 3);
    if (t < 8)
        sum += total(pair);
    tile[t / 8][t % 8] = sum;
    __syncthreads();
    atomicAdd(out + t, tile[3 - t / 8][t % 8]);
}
"""
LAUNCH = "--block 32 --arg f32:32:arange --arg f32:32"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("k.cu", SOURCE)


def session(script, words=f"k.cu -G {LAUNCH}", status=0):
    """The output of each command."""
    result = command(f"debug {words}", status, input=script.replace("; ", "\n"))
    return [answer.splitlines()[1:] for answer in result.output.split("(ptxemu) ")[1:]]


def lines_reached(script):
    return [int(answer[-1].split()[0]) for answer in session(script) if not answer[-1].startswith("Breakpoint")]


def test_step_enters_the_users_functions_and_no_others():
    assert lines_reached("s; " * 13 + "s") == [11, 12, 13, 3, 4, 13, 14, 15, 7, 3, 4, 7, 15, 16]


def test_next_stays_in_its_function_and_finish_leaves_it():
    assert lines_reached("n; n; n; n; n; n; n; n") == [11, 12, 13, 14, 15, 16, 17, 18]
    assert lines_reached("b scaled; c; finish; c; n; finish; finish; n") == [3, 13, 3, 4, 7, 15, 16]


def test_going_back_by_line_ends_at_each_lines_start():
    assert lines_reached("b 16; c; rn; rn; rn; rn; rn") == [16, 15, 14, 13, 12, 11]
    assert lines_reached("b 14; c; rs; rs; rs; rs; rs") == [14, 13, 4, 3, 13, 12]

    assert session("n 3; si")[-1] == session("n 4; rn; si")[-1]


def test_a_condition_selects_its_lane_and_values_are_shown_across_lanes():
    _, stop, field, whole, locals_ = session("b 14 if t == 19 || pair.low > 30; c; p pair.high; p pair; info locals")
    assert stop[1:] == ["`t == 19 || pair.low > 30` holds in lanes 19, 31.", "In k at k.cu:14", "14    if (t < 8)"]
    assert field == ["pair.high = 57.0  (lane 19)", "  lanes 0-31: 0.0..93.0 by 3"]
    assert whole[:2] == ["pair = {low = 19.0, high = 57.0}  (lane 19)", "  .low in lanes 0-31: 0.0..31.0"]
    assert locals_[:4] == [
        "In lane 19:",
        "t = 19  (lanes 0-31: 0..31)",
        "pair = {low = 19.0, high = 57.0}  (differs by lane)",
        "sum = 55.0  (differs by lane)",
    ]


def test_a_condition_works_backwards_and_stops_where_it_cannot_be_told():
    answers = session("c; b 3 if by == 3; rc; p by; d; b 13 if sum > 0; rc; b 13 if summ; info breakpoints", status=2)
    assert answers[3] == ["by = 3"]
    assert answers[6][1] == "`sum > 0` has no value in lanes 0-31: not yet written."
    assert "did you mean `sum`?" in answers[7][1] and answers[8] == ["2   break k.cu:13, if sum > 0"]


@pytest.mark.parametrize("moves", ["{}; c", "c; {}; rc"])
def test_a_condition_stops_if_only_its_values_show_a_slip(moves):
    *_, stop, value = session(moves.format("b 14 if (pair.low@t)[0] > 0") + "; p t + 1")
    assert "has no value in lanes 0-31: `t` must be a count" in stop[1]
    assert value == ["t + 1 = 1  (lane 0)", "  lanes 0-31: 1..32"]


def test_each_frame_has_its_own_variables():
    answers = session("b 4 if by == 2; c; bt; info args; p t; up; p pair.high; frame 2; p t; lane 9; p t", status=2)
    assert answers[2][:3] == [
        "#0  scaled (inlined), k.cu:4: return product + 1;",
        "#1  total, k.cu:7: return scaled(pair.low, 2) + pair.high;",
        "#2  k, k.cu:15: sum += total(pair);",
    ]
    assert answers[3][1:] == ["v = 0.0  (lanes 0-7: 0.0..7.0)", "by = 2"] and "`frame 2`" in answers[4][1]
    assert answers[6][1] == "  lanes 0-7: 0.0..21.0 by 3" and answers[8][1] == "  lanes 0-7: 0..7"
    assert answers[10] == ["t = 9  (lane 9)", "  lanes 8-31: 8..31"]


def test_shared_arrays_have_their_types_and_can_be_watched():
    require_host_compiler()
    answers = session("n; p tile[0]; watch tile[1][1]; c; p tile[1]; p &tile[1][2]; x/2 tile[1]+4; p/x tile[1][0]")
    assert answers[1] == ["tile[0] = <not yet written>"]
    assert "written by lane 9 on k.cu:16" in answers[3][0]
    assert answers[4] == ["tile[1] = {28.0, 25.0, 34.0, 31.0, 40.0, 37.0, 46.0, 43.0}"]
    assert answers[5][0].endswith("<tile+40>") and answers[6][0].endswith("25.0  34.0")
    assert answers[7] == ["tile[1][0] = 0x41e00000"]


def test_a_fault_in_a_library_is_seen_from_the_users_line():
    fault, index = session("c; p t", "k.cu -G --block 32 --arg f32:32 --arg f32:31", status=1)
    assert fault[-1].startswith("18    atomicAdd") and index[0] == "t = 31  (lane 31)"


def test_the_source_is_listed_as_text_and_the_ptx_on_request():
    *_, source, ptx = session("b 12; n; list 11,12; list ptx")
    assert source == ["=> 11        int t = threadIdx.x; // \\x1b[2J", "*  12        Pair pair = {x[t], 3 * x[t]};"]
    assert any(line.startswith("=>") and "%tid.x" in line for line in ptx)


def test_ptx_that_was_compiled_with_g_has_its_variables_unless_they_are_damaged():
    text = source_of(ptxemu.load("k.cu", debug=True)).text
    write("k.ptx", text)
    assert session("b k.cu:13; c; p pair.high", f"k.ptx {LAUNCH}")[-1][1] == "  lanes 0-31: 0.0..93.0 by 3"
    write("k.ptx", text.replace(".b32 .debug_abbrev", ".b32 .debug_abbrev+3"))
    assert "DWARF of k.ptx is damaged" in command(f"debug k.ptx {LAUNCH}", 2, input="").output


def test_a_member_that_lies_outside_its_struct_is_shown_as_damaged():
    text = source_of(ptxemu.load("k.cu", debug=True)).text
    write("k.ptx", text.replace(".b8 2\n.b8 35\n.b8 4\n", ".b8 2\n.b8 35\n.b8 6\n"))
    assert session("b k.cu:13; c; p pair", f"k.ptx {LAUNCH}")[-1][0].startswith("pair = {low = 0.0, high = <damaged>}")


def test_damage_that_only_a_later_question_meets_is_named_too():
    write("k.cu", "__device__ int total = 3;\n__global__ void k() { total++; }")
    before, _, after = source_of(ptxemu.load("k.cu", debug=True)).text.rpartition(".b8 3\n.b64 total")
    write("k.ptx", f"{before}.b8 0\n.b64 total{after}")
    assert "DWARF of k.ptx is damaged" in command("debug k.ptx --block 1", 2, input="p total + 1").output


def test_without_g_lines_and_shared_arrays_are_known_and_locals_say_what_to_do():
    script = "b k.cu:13 if threadIdx.x == 5; c; d; b k.cu:3; c; d; b k.cu:18; c; x/2f32 tile+32; p x[threadIdx.x] * 2"
    answers = session(f"{script}; p sum; info locals; x sum; p tile[0] + 1", f"k.cu {LAUNCH}", status=2)
    assert "holds in lane 5" in answers[1][1] and answers[4][-1].startswith("      inlined at k.cu:13")
    assert answers[8][0].endswith("28.0  25.0") and answers[9][1] == "  lanes 0-31: 0.0..62.0 by 2"
    assert all("`-G`" in answer[1] for answer in answers[10:13]) and "(float*)tile" in answers[13][1]


def test_without_g_the_parameters_have_their_cpp_types():
    write("n.cu", "__global__ void k(int n, float* x) { x[0] = n; }")
    answers = session("p n - 5, x[1] * 2", "n.cu --block 1 --arg 3 --arg u8:8:0,0,0,0,0,0,128,63")
    assert answers == [["n - 5 = -2", "x[1] * 2 = 2.0"]]
