"""`python -m tools.contraction.check` counts the recorded kernels that ptxemu reproduces. It needs no GPU."""

from collections import Counter
from pathlib import Path

import ptxemu
from tools.contraction.cases import HEADER, ROUNDS, THREADS, digest, generate


def recorded(file="h200.txt"):
    """A GPU's digests for each seed. The file's first line says what they are."""
    lines = Path(__file__).with_name(file).read_text().splitlines()[1:]
    return {int(seed): tuple(digests) for seed, *digests in map(str.split, lines)}


def emulated(case, *, fmad=True):
    ptxemu.assemble(HEADER + case.entry).kernel()(1, THREADS, [case.inputs(), output := case.outputs()], fmad=fmad)
    return digest(output)


def outcomes():
    for seed, (contracted, written) in recorded().items():
        ours, ours_as_written = emulated(case := generate(seed)), emulated(case, fmad=False)
        groups = ["all", "with a loop" if case.has_loop else "without a loop"]
        groups += ["changed by contraction"] * (contracted != written)
        yield from ((group, ours == contracted) for group in groups)
        yield "all, with fmad=False", ours_as_written == contracted
        yield "control: with fmad=False, against --fmad=false", ours_as_written == written
    for seed, digests in recorded("h200_counted.txt").items():
        for rounds, expected in zip(ROUNDS, digests, strict=True):
            yield f"with loops of {rounds} rounds", emulated(generate(seed, rounds)) == expected


def main():
    counts = Counter(outcomes())
    for group in sorted({group for group, _ in counts}):
        print(f"{group}: {counts[group, True]} of {counts[group, True] + counts[group, False]}")


if __name__ == "__main__":
    main()
