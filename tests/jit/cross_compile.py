"""Compiles and links for Apple silicon all that some launches would run, and prints the format of each object.

It is a process of its own, since the compiler remembers its target.
"""

import os
from pathlib import Path

import ptxemu
from ptxemu.engine.fusion.gates import WHOLE
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import read_recipes
from ptxemu.launch.kernel import executable_of
from ptxemu.launch.module import source_of
from ptxemu.launch.preparation import Options, prepare
from tests.commands import PROGRAMS
from tests.jit import apple
from tests.kernels import kernel

ARITHMETIC = """cvt.rn.f16.f32 %h0, %f0; fma.rn.f16 %h1, %h0, %h0, %h0; cvt.rzi.s64.f32 %d0, %f0;
    div.rz.f64 %d1, %d0, %d0; mul.hi.s64 %d2, %d1, %d0; ex2.approx.f32 %f1, %f0; shfl.sync.idx.b32 %r0, %t, %t, 31, -1;
    atom.global.add.f32 %f2, [%d0], %f1;
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%r0, %r1}, {%r2}, {%f0, %f1, %f2, %f3};"""


def say_format(library, code, add=apple.MachOLibrary.add_object_img):
    print(code[:8].hex())
    return add(library, code)


if __name__ == "__main__":
    apple.retarget(apple.TRIPLE, apple.CPU)
    apple.MachOLibrary.add_object_img = say_format
    os.environ["PTXEMU_FUSE"] = "always"

    prepare(executable_of(kernel(ARITHMETIC, "")), 1, 32, (), Options())
    saxpy = ptxemu.load(PROGRAMS / "saxpy.ptx")
    runner = WrittenLaunch(saxpy, read_recipes(source_of(saxpy), Path())[0]).prepare()
    runner.fuser.review(runner.execution, runner.worker.first_resident)
    runner.fuser.fuse_now(0, WHOLE)
