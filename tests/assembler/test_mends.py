import re

import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel_text


def complaint(text, **options):
    with pytest.raises(ptxemu.AssemblyError) as caught:
        ptxemu.assemble(kernel_text(text, **options))
    return caught.value


@pytest.mark.parametrize(
    ("written", "operands", "meant"),
    [
        ("shfl.sync.bfly.f32", "%r0, %r0, 1, 31, -1", "shfl.sync.bfly.b32"),
        ("shfl.bfly.f32", "%r0, %r0, 1, 31, -1", "shfl.sync.bfly.b32"),
        ("shfl.sync.xor.b32", "%r0, %r0, 1, 31, -1", "shfl.sync.bfly.b32"),
        ("vote.sync.ballot.u32", "%r0, %p0, -1", "vote.sync.ballot.b32"),
        ("ld.gloabl.f32", "%r0, [%out]", "ld.global.f32"),
        ("ld.global.f16", "%r0, [%out]", "ld.global.b16"),
        ("atom.global.exch.f32", "%r0, [%out], %r0", "atom.global.exch.b32"),
        ("add.i32", "%r0, %r0, 1", "add.s32"),
        ("add.b32", "%r0, %r0, 1", "add.u32"),
        ("add.rn.s32", "%r0, %r0, 1", "add.s32"),
        ("setp.gte.u32", "%p0, %r0, 1", "setp.ge.u32"),
        ("ex2.f32", "%r0, %r0", "ex2.approx.f32"),
        ("ldmatrix.m8n8.x1.shared.f16", "{%r0}, [%r1]", "ldmatrix.sync.aligned.m8n8.x1.shared.b16"),
    ],
)
def test_a_suggestion_is_a_whole_instruction_that_assembles(written, operands, meant):
    assert complaint(f"{written} {operands};").hint == f"did you mean `{meant}`?"
    ptxemu.assemble(kernel_text(f"{meant} {operands};"))


def test_a_float_operation_is_not_mended_with_an_integer_one():
    assert complaint("atom.global.max.f32 %r0, [%out], %r0;").hint is None


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("rcp.f32 %r0, %r0;", "approx rn rz rm rp"),
        ("div.f32 %r0, %r0, %r0;", "approx full rn rz rm rp"),
        ("sqrt.f64 %d0, %d0;", "rn rz rm rp"),
        ("cvt.s32.f32 %r0, %r0;", "rni rzi rmi rpi"),
    ],
)
def test_what_is_lacking_has_all_the_choices_that_would_do(text, choices):
    assert set(re.findall(r" \.(\w+)", complaint(text).message)) == set(choices.split())


@pytest.mark.parametrize(
    ("name", "value"), [("-inf", -np.inf), ("INFINITY", np.inf), ("nan", np.nan), ("-FLT_MAX", np.finfo("f4").min)]
)
def test_a_named_constant_gets_its_spelling(name, value):
    for error in complaint(f"mov.f32 %r0, {name};"), complaint("", before=f".global .f32 x = {name};"):
        spelled = np.array([int(each, 16) for each in re.findall(r"`0f(\w+)`", error.hint)], np.uint32).view("f4")
        assert any(np.array_equal(each, value, equal_nan=True) for each in spelled)
