import numpy as np
import pytest

from tests.commands import BARE_SAXPY, command

HEADER = ".version 8.0 .target sm_80 .address_size 64 "
STRUCT = f"""{HEADER} .entry k(.param .align 8 .b8 p[16]) {{ .reg .b64 %d; .reg .b32 %r;
    ld.param.b32 %r, [p]; ld.param.b64 %d, [p+8]; st.b32 [%d], %r; }}"""
TABLE = f"{HEADER} .entry k(.param .u64 p) {{ .reg .b64 %d; ld.param.b64 %d, [p]; ld.b64 %d, [%d+8]; st.b32 [%d], 9; }}"
VARIABLES = f"""{HEADER} .const .u32 step = 1; .global .align 4 .b8 total[8]; .entry k() {{ .reg .b32 %r;
    ld.const.u32 %r, [step]; red.global.add.u32 [total+4], %r; }}"""


@pytest.mark.parametrize(
    "arguments",
    [
        "--arg 2 --arg 3 --arg f32:2:ones --arg f32:2 --expect y=3",
        "--arg y=f32:2 --arg x=f32:2:ones --arg a=3 --arg n=2 --expect y=3",
        "--arg count=2 --arg a=3 --arg in=f32:2:ones --arg out=f32:2 --expect out=3 --expect y=3",
        "--arg n=2 --arg a=2 --arg x=f32:2:ones --arg y=@x --expect x=3",
    ],
)
def test_arguments_match_by_name_or_position(arguments):
    command(f"run - --block 2 {arguments}", input=BARE_SAXPY)


def test_a_flag_overrides_a_comment_by_its_label():
    comment = "// ptxemu: --block 2 --arg count=2 --arg scale=3 --arg in=f32:2:ones --arg out=f32:2\n"
    command("run - --arg scale=5 --expect out=5", input=comment + BARE_SAXPY)


def test_a_missing_argument_is_named():
    assert "no value is given for `a`" in command("run - --block 1 --arg n=1", 2, input=BARE_SAXPY).stderr


def test_structs_and_tables():
    assert command("run - --block 1 --arg struct:7:u32+out=u32:1", input=STRUCT).stdout == "p.out = u32:1\n[7]\n"
    command("run - --block 1 --arg table:u32:1+u32:1 --expect p.0=0 --expect p.1=9", input=TABLE)


def test_an_array_fills_a_parameter_of_its_size_by_value():
    command("run - --block 1 --arg u64:2:7,0 --expect-fault out-of-bounds", input=STRUCT)


def test_variables():
    command("run - --block 3 --expect total=u32:2:0,3", input=VARIABLES)
    command("run - --block 3 --expect total=u32:2:0,4", 1, input=VARIABLES)
    shown = command("run - --block 3 --var step=5 --var total=u32:2:1", input=VARIABLES).stdout
    assert shown == "total = u32:2\n[1 16]\n"
    assert command("run - --block 1 --print step", input=VARIABLES).stdout == "step = u32:1\n[1]\n"
    assert "is 8 bytes, but the value is 4" in command("run - --block 1 --var total=u32:1", 2, input=VARIABLES).stderr


def test_each_launch_starts_with_fresh_variables():
    command("run -", input="// ptxemu: --block 3 --expect total=u32:2:0,3\n" * 2 + VARIABLES)


def test_an_untyped_file_takes_the_expected_type(scratch):
    np.save("y.npy", np.ones(2, np.float32).view("V4"))
    command("run - --block 2 --arg 2 --arg 2 --arg f32:2:ones --arg y.npy --expect y=f32:2:3", input=BARE_SAXPY)
