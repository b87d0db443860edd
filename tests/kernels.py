"""Small kernels without their boilerplate."""

import numpy as np
import pytest

import ptxemu

_REGISTERS = ".reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<64>, %t; .reg .f32 %f<64>; .reg .b64 %d<16>;"


UNWRITTEN = 0x7FF77FF7


def kernel_text(body, parameters="out", *, before="", target="sm_90a", zeroed="", directives="", version=9.0):
    """The body's first line is line 1, unless `before` (module-level text) has lines of its own.

    Each parameter is 64 bits, loaded into a register of its name with a % in front. %t is the thread's index. The
    32-bit registers that `zeroed` names start as zero.
    """
    body = "".join(f"mov.b32 {register}, 0; " for register in zeroed.split()) + body
    names = parameters.split()
    declared = ", ".join(f".param .u64 {name}" for name in names)
    loads = " ".join(f".reg .b64 %{name}; ld.param.u64 %{name}, [{name}];" for name in names)
    header = f".version {version} .target {target} .address_size 64 {before} .visible .entry k({declared}) {directives}"
    return f"{header} {{ {_REGISTERS} {loads} mov.u32 %t, %tid.x; {body}\n}}\n"


def kernel(body, parameters="out", **options):
    return ptxemu.assemble(kernel_text(body, parameters, **options)).kernel()


def per_thread(body, threads=32, *, before="", zeroed="", **launch):
    """What each thread of one block leaves in %r0, as a list."""
    out = np.zeros(threads, np.uint32)
    keep = "mad.wide.u32 %d15, %t, 4, %out; st.global.u32 [%d15], %r0;"
    kernel(f"{body}\n{keep}", before=before, zeroed=zeroed)(1, threads, [out], **launch)
    return out.tolist()


def fault_of(launch, *arguments, **options):
    with pytest.raises(ptxemu.KernelFault) as caught:
        launch(*arguments, **options)
    return caught.value


def refusal_of(body, **options):
    """Why the assembler refuses a kernel."""
    with pytest.raises(ptxemu.AssemblyError) as caught:
        kernel(body, **options)
    return caught.value.message
