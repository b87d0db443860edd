"""Fuzzes the parser, assembler and linker with atheris: `python -m tools.fuzzing.assembler [FOLDER] [-FLAG ...]`.

The arguments are libFuzzer's, such as `-max_total_time=600`. Any exception but a `ptxemu.Error` is a bug.
"""

import contextlib
import random
import re
import sys
from pathlib import Path

SEEDS = sorted([*Path(__file__).with_name("seeds").glob("*.ptx"), *Path(__file__).parents[2].glob("programs/*.ptx")])

_HEADER = b".version 9.0\n.target sm_90a\n.address_size 64\n"
_TOKEN = re.compile(rb"\.?[\w%$]+(?:::\w+)*|\s+|.", re.DOTALL)
_ODDITIES = rb"""
    { } [ ] ( ) < > , ; : = @ ! | _ - + * / % ~ ? << [] {} () <0> [0] [-1] .x .w .b0 .h1 0 -1 1.5 1e999 0f7FC00000 " "a"
    4294967296 18446744073709551615 0x8000000000000000 generic( 0xFF( WARP_SZ %tid %clock64 .v2 .v4 .v8 .pred .b128
    .f16x2 .u8 .f64 .reg .param .local .shared .const .global .extern .weak .ptr .align .func .entry .alias .noreturn
    .maxntid .reqntid .maxclusterrank .reqnctapercluster .branchtargets .calltargets .callprototype .loc .file .pragma
    .section .target .version .attribute(.managed) /* call ret bra
""".split()


def check(data: bytes) -> bool:
    """Whether it is valid."""
    import ptxemu  # Not at the top, so that atheris can instrument it.
    from tools.fuzzing.campaign import ending_of

    return ending_of(lambda: lay_out_kernels(ptxemu.assemble(data))) == "finished"


def lay_out_kernels(module) -> None:
    from ptxemu.launch.kernel import executable_of

    for kernel in map(module.kernel, module.kernels):
        assert all(executable_of(kernel).link(fmad=fmad).instructions for fmad in (False, True))
        repr(kernel)


def without_comments(file: Path) -> bytes:
    return re.sub(rb"//.*", b"", file.read_bytes())


def mutated_tokens(data: bytes, rng: random.Random) -> bytes:
    """Random bytes seldom get past the lexer, so this moves whole tokens and statements."""
    pieces = _TOKEN.findall(data or _HEADER) if rng.random() < 0.8 else (data or _HEADER).splitlines(keepends=True)
    solid = [index for index, piece in enumerate(pieces) if not piece.isspace()] or [0]
    for index in rng.choices(solid, k=rng.choice([1, 1, 2, 3])):
        alike = [each for each in pieces if each[:1] == pieces[index][:1]] or pieces
        other = rng.choice(rng.choice([pieces, alike, _ODDITIES, _ODDITIES]))
        pieces[index] = rng.choice([b"", other, other, other, pieces[index] + other, other + b" " + pieces[index]])
    return b"".join(pieces)


def main() -> None:
    import atheris

    with atheris.instrument_imports(include=["ptxemu"], exclude=["ptxemu.jit", "ptxemu.machine", "ptxemu.isa"]):
        import ptxemu  # noqa: F401
    seeds = list(map(without_comments, SEEDS))

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if len(data) < len(_HEADER) or rng.random() < 0.3:
            data = rng.choice(seeds)
        return atheris.Mutate(data, max_size) if rng.random() < 0.1 else mutated_tokens(data, rng)[:max_size]

    atheris.Setup([sys.argv[0], "-max_len=16384", "-len_control=0", *sys.argv[1:]], check, custom_mutator=mutate)
    with contextlib.suppress(KeyboardInterrupt):
        atheris.Fuzz()


if __name__ == "__main__":
    main()
