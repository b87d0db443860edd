"""Compiles for 64-bit Arm all that some launches would run, and prints the symbols that the code needs from outside.

It is a process of its own, since the compiler remembers its target.
"""

import hashlib
import os
from pathlib import Path

import llvmlite.binding as llvm

import ptxemu
from ptxemu.engine.fusion.gates import WHOLE
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import read_recipes
from ptxemu.jit import codegen, compiler, memos, target
from ptxemu.launch.kernel import executable_of
from ptxemu.launch.module import source_of
from ptxemu.launch.preparation import Options, prepare
from tests.commands import PROGRAMS
from tests.kernels import kernel

ARITHMETIC = """cvt.rn.f16.f32 %h0, %f0; fma.rn.f16 %h1, %h0, %h0, %h0; cvt.rzi.s64.f32 %d0, %f0;
    div.rz.f64 %d1, %d0, %d0; mul.hi.s64 %d2, %d1, %d0; ex2.approx.f32 %f1, %f0; shfl.sync.idx.b32 %r0, %t, %t, 31, -1;
    atom.global.add.f32 %f2, [%d0], %f1;
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%r0, %r1}, {%r2}, {%f0, %f1, %f2, %f3};"""
ELF_MACHINE, AARCH64 = slice(18, 20), 183

needed = set()


def check_without_linking(order, imports, code=None):
    code = codegen.object_code(order)
    assert int.from_bytes(code[ELF_MACHINE], "little") == AARCH64
    with llvm.ObjectFileRef.from_data(code) as file:
        (names,) = [section.data() for section in file.sections() if section.name() == b".strtab"]
    needed.update(set(names.decode().split("\0")) - {"", compiler.SYMBOL, *(each.name for each in imports)})
    return "f" + hashlib.sha256(order.text.encode()).hexdigest()[:24]


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target.triple, target.cpu = lambda: "aarch64-unknown-linux-gnu", lambda: ("generic", "+neon")
    compiler.request, compiler.address_of = check_without_linking, lambda name: 1
    memos.edition = lambda: None
    os.environ["PTXEMU_FUSE"] = "always"

    prepare(executable_of(kernel(ARITHMETIC, "")), 1, 32, (), Options())
    saxpy = ptxemu.load(PROGRAMS / "saxpy.ptx")
    runner = WrittenLaunch(saxpy, read_recipes(source_of(saxpy), Path())[0]).prepare()
    runner.fuser.review(runner.execution, runner.worker.first_resident)
    runner.fuser.fuse_now(0, WHOLE)
    # The rest are labels within the code.
    print(*sorted(name for name in needed if not name.startswith((".", "$", "<", "_PromotedConst"))))
