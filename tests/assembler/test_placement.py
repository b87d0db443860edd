"""An assembly has no addresses, so it can be linked under any placement."""

import itertools
import pickle

import numpy as np

import ptxemu
from ptxemu.assembler.linker import link
from ptxemu.assembler.modules import assemble_module
from ptxemu.assembler.placement import Placement
from ptxemu.base.source import Source
from ptxemu.launch.storage import Addresses, Storage
from ptxemu.model.spaces import CODE_BASE, FUNCTION_SPACING, SLOT_BITS
from ptxemu.runtime.device import Device

HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
TEXT = (
    HEAD
    + """
.const .u32 first;
.const .u32 second;
.global .attribute(.managed) .u32 x[4];
.func f() { ret; }
.global .u64 table[4] = {x + 8, generic(second), second, f};
.global .u8 pieces[2] = {0xFF(x + 3), 0xFF00000000(x)};
.entry k() { .reg .b64 a, b; mov.u64 a, x + 4; mov.u64 b, f; call f; }
"""
)


def test_code_follows_the_placement_and_leaves_the_assembly_alone():
    assembly = assemble_module(Source("k.ptx", TEXT))
    (kernel,) = assembly.kernels
    for slots, first in ([40, 41, 42], 0), ([2048, 7, 9], 100):
        program = link(assembly, kernel, Placement(assembly, slots, itertools.count(first)), fmad=False)
        moved = [each.operands[1].number for each in program.instructions[:2]]
        assert moved == [(slots[0] << SLOT_BITS) + 4, CODE_BASE + first * FUNCTION_SPACING]
        assert [function.index for function in program.functions] == [first + 1, first]
        assert all(register.offset for register in program.functions[0].registers)
    assert {register.offset for each in kernel.body.instructions for register in each.writes} == {0}
    assert [variable.name for variable in assembly.variables if variable.is_managed] == ["x"]


def test_initial_values_follow_the_placement():
    assembly = assemble_module(Source("k.ptx", TEXT))
    storage = Storage(assembly, Device(), addresses=Addresses([9, 30, 20], 11, [5, 6]))
    values = {variable.name: contents for variable, contents in storage.contents.items()}
    expected = [(9 << SLOT_BITS) + 8, (11 << SLOT_BITS) + 4, 4, CODE_BASE + 5 * FUNCTION_SPACING]
    assert values["table"].view(np.uint64).tolist() == expected
    assert values["pieces"].tolist() == [3, 9 << (SLOT_BITS - 32)]


def test_code_that_comes_before_a_definition_reaches_it():
    text = """.extern .const .u32 late[];
    .const .u32 between = 1;
    .entry k(.param .u64 out) { .reg .b64 p; .reg .b32 a;
        ld.param.u64 p, [out]; ld.const.u32 a, [late + 4]; st.global.u32 [p], a; }
    .visible .const .u32 late[2] = {5, 6};"""
    ptxemu.assemble(HEAD + text).kernel()(1, 1, [out := np.zeros(1, np.uint32)])
    assert out[0] == 6


def test_a_kernel_pickled_with_its_module_shares_its_variables():
    module = ptxemu.assemble(HEAD + ".global .u32 x; .entry k() { st.global.u32 [x], 3; }")
    copy, kernel = pickle.loads(pickle.dumps((module, module.kernel())))
    kernel(1, 1)
    assert (copy.variable("x", np.uint32)[0], module.variable("x", np.uint32)[0]) == (3, 0)
