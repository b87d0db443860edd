"""Links random files, whose few names are defined and used in every way: `python -m tools.fuzzing.linking`.

What links is also launched. Any exception but a `ptxemu.Error` is a bug.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

import ptxemu
from tools.fuzzing import campaign
from tools.fuzzing.assembler import lay_out_kernels, mutated_tokens

_BETWEEN_FILES = "\n// The next file\n"
_REGISTERS = ".reg .b32 %r; .reg .b64 %d; .param .b32 got; .param .b32 given; mov.b32 %r, 1; st.param.b32 [given], %r;"

# What each name mostly is, so that files often agree.
_KINDS = {"f": ".func", "g": ".func", "k2": ".entry", "x": ".global", "t": ".global", "c": ".const", "s": ".shared"}
_SIZES = ["", "[1]", "[]", "[2][2]", "[12000]", "<2>"]
_TARGETS = ["sm_50", "sm_80", "sm_90a", "sm_100a", "sm_100f", "sm_120", "sm_90, debug", "sm_90, texmode_independent"]
_PROTOTYPES = ["{}()", "{}(.reg .b32 a)", "(.param .f32 r) {}(.param .align 8 .b8 a[4])", "{}(.param .b32 a) .noreturn"]
_CALLS = [
    "call (got), {0}, (given); ld.param.b32 %r, [got];",
    "mov.u64 %d, {0}; {{ shape: .callprototype (.param .b32 _) _(.param .b32 _); call (got), %d, (given), shape; }}",
    "mov.u64 %d, {0}; {{ among: .calltargets {0}; call (got), %d, (given), among; }}",
]


class _File:
    """`owned` are the names that it is meant to define."""

    def __init__(self, rng: random.Random, owned: set[str]) -> None:
        self._rng, self._owned = rng, owned
        self._declared: dict[str, str] = {}

    def text(self, *, has_kernel: bool) -> str:
        rng = self._rng
        lines = [".version 8.8", f".target {self._mostly('sm_90', _TARGETS)}", ".address_size 64"]
        for name in rng.sample(list(_KINDS), len(_KINDS)):
            if name in self._owned or rng.random() < 0.5:
                lines += [self._declaration(name) for _ in range(self._mostly(1, [2]))]
        if self._mostly(has_kernel, [True]):
            store = "ld.param.u64 %d, [out]; st.b32 [%d], %r;"
            lines.append(f".visible .entry k(.param .u64 out) {{ {_REGISTERS} {self._uses(4)} {store} }}")
        text = "\n".join(lines)
        return self._mostly(text, [mutated_tokens(text.encode(), rng).decode(errors="replace")])

    def _declaration(self, name: str) -> str:
        kind = self._mostly(_KINDS[name], [*_KINDS.values(), ".global .attribute(.managed)", ".texref"])
        usual = [".visible", ".visible", ".weak"] if name in self._owned else [*[".extern"] * 4, ".weak", ""]
        linkage = self._mostly(self._rng.choice(usual), ["", ".extern", ".visible", ".common", ".common"])
        if kind == ".texref":
            return f"{linkage} .global .texref {name};"
        earlier, self._declared[name] = dict(self._declared), kind
        if kind == ".entry":
            return f"{linkage} .entry {name}()" + (
                ";" if linkage == ".extern" else f" {{ {_REGISTERS} {self._uses(2)} }}"
            )
        if kind == ".func":
            return self._function(name, linkage, [each for each in earlier if earlier[each] == kind])
        size, values = self._mostly("[2]", _SIZES), ""
        if linkage != ".extern" and kind != ".shared" and size == "[2]" and self._rng.random() < 0.6:
            addresses = [each for each in earlier if self._mostly(earlier[each] != ".shared", [True])]
            values = f" = {{{', '.join(self._rng.choices(['7', *addresses], k=2))}}}"
        alignment, type = self._mostly(8, [1, 256, 65536]), self._mostly(".u64", [".u8"])
        return f"{linkage} {kind} .align {alignment} {type} {name}{size}{values};"

    def _function(self, name: str, linkage: str, others: list[str]) -> str:
        head = f"{linkage} .func " + self._mostly("(.param .b32 r) {}(.param .b32 a)", _PROTOTYPES).format(name)
        if linkage == ".extern":
            return f"{head};"
        if others and self._rng.random() < 0.1:
            return f"{head}; .alias {name}, {self._rng.choice(others)};"
        return f"{head} {{ {_REGISTERS} {self._uses(2)} {'st.param.b32 [r], %r;' * ('b32 r' in head)} }}"

    def _uses(self, most: int) -> str:
        names = self._rng.choices(list(self._declared), k=self._rng.randint(0, most)) if self._declared else []
        return " ".join(map(self._use, names))

    def _use(self, name: str) -> str:
        kind = self._declared[name].split()[0]
        if kind == ".func":
            return self._rng.choice(_CALLS).format(name)
        return f"mov.u64 %d, {name};" if kind == ".entry" or self._rng.random() < 0.3 else f"ld{kind}.b32 %r, [{name}];"

    def _mostly(self, usual: Any, others: list[Any]) -> Any:
        return self._rng.choice(others) if self._rng.random() < 0.025 else usual


def make(rng: random.Random) -> str:
    count = rng.choice([1, 2, 2, 2, 3, 4])
    owners = {name: rng.randrange(count) for name in _KINDS}
    files = (_File(rng, {name for name in owners if owners[name] == number}) for number in range(count))
    return _BETWEEN_FILES.join(file.text(has_kernel=not number) for number, file in enumerate(files))


def check(mutant: str) -> Iterator[str]:
    modules: list[ptxemu.Module] = []

    def link() -> None:
        lay_out_kernels(module := ptxemu.link(modules))
        module.kernel("k")(1, 2, [np.zeros(1, np.uint32)], max_steps=500)

    if campaign.ending_of(modules.extend, map(ptxemu.assemble, mutant.split(_BETWEEN_FILES))) != "finished":
        yield "invalid alone"
    else:
        yield campaign.ending_of(link)


@click.command(help=__doc__)
@campaign.options
def main(**bounds: Any) -> None:
    campaign.run(make, check, Path("mutant.ptx"), **bounds)


if __name__ == "__main__":
    main()
