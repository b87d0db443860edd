"""`python -m tools.contraction.check` counts the recorded kernels that ptxemu reproduces. It needs no GPU."""

from collections import Counter
from pathlib import Path

import ptxemu
from tools.contraction.cases import HEADER, THREADS, digest, generate


def recorded():
    """For each seed, a GPU's digests with contraction and without."""
    lines = Path(__file__).with_name("h100.txt").read_text().splitlines()[1:]
    return {int(seed): tuple(digests) for seed, *digests in map(str.split, lines)}


def emulated(case):
    kernel = ptxemu.assemble(HEADER + case.entry).kernel()
    outputs = {fmad: case.outputs() for fmad in (True, False)}
    for fmad, output in outputs.items():
        kernel(1, THREADS, [case.inputs(), output], fmad=fmad)
    return tuple(map(digest, outputs.values()))


def main():
    total, matched = Counter(), Counter()
    for seed, (contracted, written) in recorded().items():
        ours, ours_as_written = emulated(case := generate(seed))
        groups = ["all", "with a loop" if case.has_loop else "without a loop"]
        groups += ["changed by contraction"] * (contracted != written)
        outcomes = dict.fromkeys(groups, ours == contracted)
        outcomes["all, without fmad"] = ours_as_written == contracted
        outcomes["control: without fmad, against --fmad=false"] = ours_as_written == written
        total.update(outcomes.keys())
        matched.update(group for group, same in outcomes.items() if same)
    for group in sorted(total):
        print(f"{group}: {matched[group]} of {total[group]}")


if __name__ == "__main__":
    main()
