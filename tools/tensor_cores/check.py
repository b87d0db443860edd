"""Compares each chip's Tensor Core arithmetic with dot products that others recorded on real GPUs.

    python -m tools.tensor_cores.check FOLDER

FOLDER is `model_validation` in https://github.com/north-numerical-computing/MATLAB-tensor-core (Khattak and Mikaitis).
It has `<GPU>/<type>/` folders, whose files hold a and b as f32 in hex, and c and d as f32 in binary, a product a line.
Each product runs as one instruction, in row 0 and column 0. The exit status is 1 if any result differs.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

import ptxemu
from ptxemu.fragments.names import instruction_named
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.products import Product
from ptxemu.isa.types import PtxType
from ptxemu.model.chips import CHIPS

CHIP_OF_GPU = {
    "V100": "v100", "A100": "a100", "A2": "a100", "Ada": "ada", "L40S": "ada",
    "H100": "h100", "H200": "h100", "B200": "b200",
}  # fmt: skip


class Recording(NamedTuple):
    gpu: str
    instruction: str
    a: Path
    b: Path
    c: Path
    d: Path


def recordings(folder: Path) -> Iterator[Recording]:
    for d in sorted(folder.glob("*/*/d_*.txt")):
        gpu, factor = d.parts[-3:-1]
        if gpu in CHIP_OF_GPU:
            instruction = instruction_for(CHIP_OF_GPU[gpu], factor.lower().replace("fp", "f"), "f" + d.stem[-2:])
            a, b, c = (
                d.with_name(f"{name}_{gpu}_{type}.txt")
                for name, type in zip("abc", (factor, factor, "fp32"), strict=True)
            )
            yield Recording(gpu, instruction, a, b, c, d)


def instruction_for(chip: str, factor: str, total: str) -> str:
    """The kind of instruction with which the recording was made."""
    if factor == "f16":
        return f"wmma.mma.sync.aligned.row.col.m16n16k16.{total}.{total}"
    if factor in ("bf16", "tf32"):
        return f"wmma.mma.sync.aligned.row.col.m16n16k{16 if factor == 'bf16' else 8}.f32.{factor}.{factor}.f32"
    if chip == "h100" and total == "f32":
        return f"wgmma.mma_async.sync.aligned.m64n8k32.{total}.{factor}.{factor}"
    return f"mma.sync.aligned.m16n8k32.row.col.{total}.{factor}.{factor}.{total}"


def read_floats(path: Path, base: int) -> NDArray[np.float32]:
    lines = [line.split() for line in path.read_text().splitlines() if line.strip()]
    return np.array([[int(word, base) for word in line] for line in lines], np.uint32).view(np.float32)


def in_corner(layout: Layout, type: PtxType, corners: NDArray[np.float32]) -> NDArray[np.uint32]:
    """The registers of matrices that are zero but for a corner: [matrix][thread][register]."""
    matrices = np.zeros((len(corners), *layout.shape), dtype_of(type))
    matrices[:, : corners.shape[1], : corners.shape[2]] = corners
    return np.ascontiguousarray(matrices[:, layout.rows, layout.columns]).view(np.uint32)


def kernel_text(instruction: str, product: Product, chip: str) -> str:
    """A block for each product. Each thread reads its registers, and thread 0 writes the first of D."""
    is_wgmma = product.opcode == "wgmma"
    counts = {name.lower(): layout.registers for name, layout in product.fragments.items()}
    listed = {name: "{" + ", ".join(f"%{name}{i}" for i in range(count)) + "}" for name, count in counts.items()}
    lines = []
    for name in "a" if is_wgmma else "abc":
        lines.append(f"ld.param.u64 %at, [{name}]; mad.wide.u32 %at, %index, {4 * counts[name]}, %at;")
        lines += [f"ld.b32 %{name}{i}, [%at + {4 * i}];" for i in range(counts[name])]
    if is_wgmma:
        # Column 0 of B is two chunks of 16 bytes, 128 bytes apart. These recordings leave C out.
        lines.append(f"""
            .shared .align 128 .b8 tile[256];
            ld.param.u64 %at, [b]; mad.wide.u32 %at, %block, 32, %at;
            ld.v4.b32 {{%b0, %b1, %b2, %b3}}, [%at];      @%first st.shared.v4.b32 [tile], {{%b0, %b1, %b2, %b3}};
            ld.v4.b32 {{%b0, %b1, %b2, %b3}}, [%at + 16]; @%first st.shared.v4.b32 [tile + 128], {{%b0, %b1, %b2, %b3}};
            fence.proxy.async; bar.sync 0;
            mov.u64 %at, tile; shr.u64 %at, %at, 4; or.b64 %at, %at, 0x80000;
            wgmma.fence.sync.aligned;
            {instruction} {listed["d"]}, {listed["a"]}, %at, 0, 1, 1;
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;""")
    else:
        lines.append(f"{instruction} {', '.join(listed[name] for name in 'dabc')};")
    return f"""
        .version 8.7 .target sm_{CHIPS[chip].architecture}{"a" * is_wgmma} .address_size 64
        .visible .entry dot(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d) {{
            .reg .b32 %a<8>, %b<8>, %c<8>, %d<8>, %block, %thread, %index; .reg .b64 %at; .reg .pred %first;
            mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; setp.eq.u32 %first, %thread, 0;
            mad.lo.u32 %index, %block, {product.d.threads}, %thread;
            {" ".join(lines)}
            ld.param.u64 %at, [d]; mad.wide.u32 %at, %block, 4, %at; @%first st.b32 [%at], %d0;
        }}"""


def compare(recording: Recording) -> NDArray[Any]:
    """Whether each result has the recorded bits."""
    chip, product = CHIP_OF_GPU[recording.gpu], instruction_named(recording.instruction).product
    a, b = read_floats(recording.a, 16), read_floats(recording.b, 16)
    c, recorded = read_floats(recording.c, 2), read_floats(recording.d, 2)
    d = np.zeros(len(recorded), np.uint32)
    arguments = [
        in_corner(product.a, product.atype, a[:, None, :]),
        b.astype(dtype_of(product.btype))
        if product.opcode == "wgmma"
        else in_corner(product.b, product.btype, b[..., None]),
        in_corner(product.c, product.ctype, c[..., None]),
        d,
    ]
    kernel = ptxemu.assemble(kernel_text(recording.instruction, product, chip)).kernel()
    kernel(len(d), product.d.threads, arguments, chip=chip)
    results = d[:, None].view(dtype_of(product.dtype))[:, 0].astype(np.float32)
    equal: NDArray[Any] = results.view(np.uint32) == recorded[:, 0].view(np.uint32)
    return equal


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    equal = total = 0
    for recording in recordings(folder):
        try:
            outcome = compare(recording)
        except (OSError, ValueError, OverflowError, ptxemu.Error) as error:
            raise click.ClickException(f"cannot use the vectors of {recording.d}: {error}") from None
        equal, total = equal + outcome.sum(), total + outcome.size
        name = instruction_named(recording.instruction).name
        print(f"{recording.gpu:5} {name:40} {outcome.sum():6} of {outcome.size}")
    if not total:
        raise click.UsageError(f"{folder} has no files named <GPU>/<type>/d_*.txt")
    print(f"{equal} of {total} results have equal bits")
    sys.exit(int(equal != total))


if __name__ == "__main__":
    main()
