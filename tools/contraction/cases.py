"""Seeded random kernels of floating-point expressions, for measuring the model of contraction.

A seed fixes a kernel and its inputs on any machine. Digests recorded on hardware are listed by seed,
so a change to what a seed gives means recording them again.
"""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

THREADS = 128
INPUTS = 6
ROUNDS = (4, 100)  # of the counted loops that were recorded
FAMILIES = ("plain", "plain", "sums", "modifiers", "constants", "reuse", "guards", "branches", "loops", "mixed")
TYPES = ("f32",) * 7 + ("f64",) * 3 + ("f16", "f16x2", "bf16", "bf16x2")
FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}  # exponent and fraction bits
PREDICATES = ("%p0", "%p1", "%p2")
HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"


@dataclass(frozen=True)
class Format:
    """How the values of a PTX type are laid out."""

    name: str
    exponent: int
    fraction: int
    count: int

    @classmethod
    def of(cls, name: str) -> Format:
        return cls(name, *FIELDS[name.removesuffix("x2")], 2 if name.endswith("x2") else 1)

    @property
    def element_bits(self) -> int:
        return 1 + self.exponent + self.fraction

    @property
    def bits(self) -> int:
        return self.element_bits * self.count

    def encode(self, negative: int, power: int, fraction: int) -> int:
        bias = (1 << self.exponent - 1) - 1
        return (negative << self.exponent | bias + power) << self.fraction | fraction


@dataclass(frozen=True)
class RandomKernel:
    """Kernel `name(inputs, outputs)`, for one block of THREADS threads."""

    seed: int
    family: str
    format: Format
    body: tuple[str, ...]
    stores: int

    @property
    def name(self) -> str:
        return f"k{self.seed}"

    @property
    def has_loop(self) -> bool:
        return any(line.startswith("@%more") for line in self.body)

    @property
    def entry(self) -> str:
        bits = self.format.bits
        lines = [
            f".reg .b{bits} %v<200>",
            ".reg .b64 %in, %out, %offset",
            ".reg .b32 %t, %n",
            ".reg .pred %p<3>, %more",
            "ld.param.u64 %in, [inputs]",
            "ld.param.u64 %out, [outputs]",
            "mov.u32 %t, %tid.x",
            f"mul.wide.u32 %offset, %t, {bits // 8}",
            "add.u64 %in, %in, %offset",
            "add.u64 %out, %out, %offset",
        ]
        for bit, predicate in enumerate(PREDICATES):
            lines += [f"and.b32 %n, %t, {4 << bit}", f"setp.ne.u32 {predicate}, %n, 0"]
        text = "".join(f"{line}\n" if line.endswith(":") else f"    {line};\n" for line in (*lines, *self.body, "ret"))
        return f".visible .entry {self.name}(.param .u64 inputs, .param .u64 outputs)\n{{\n{text}}}\n"

    def inputs(self) -> np.ndarray:
        """Bit patterns of numbers with magnitudes from 1/2 to 2, so that no addend swamps another."""
        form = self.format
        stream = hashlib.shake_128(self.name.encode()).digest(8 * INPUTS * THREADS * form.count)
        values = [
            form.encode(word >> 63, -(word >> 62 & 1), word % (1 << form.fraction))
            for word in np.frombuffer(stream, "<u8").tolist()
        ]
        return np.array(values, f"<u{form.element_bits // 8}")

    def outputs(self) -> np.ndarray:
        return np.zeros(self.stores * THREADS * self.format.count, f"<u{self.format.element_bits // 8}")


def digest(outputs: np.ndarray) -> str:
    return hashlib.sha256(outputs.tobytes()).hexdigest()[:8]


def generate(seed: int, rounds: int | None = None) -> RandomKernel:
    """`rounds` gives each loop that number of them, which ptxas can see."""
    return _Writer(seed, rounds).kernel()


class _Writer:
    def __init__(self, seed: int, rounds: int | None) -> None:
        self.seed, self.rounds = seed, rounds
        self.random = random.Random(seed)
        self.family = FAMILIES[seed % len(FAMILIES)]
        self.format = Format.of(self.random.choice(TYPES))
        self.flushes = self.has("modifiers") and self.chance(0.4)
        self.lines: list[str] = []
        self.defined: list[str] = []
        self.products: list[str] = []
        self.unread: list[str] = []
        self.registers = self.stores = self.labels = 0

    def kernel(self) -> RandomKernel:
        for index in range(INPUTS):
            self.lines.append(f"ld.global.b{self.format.bits} {self.fresh()}, [%in+{self.offset(index)}]")
        self.unread.clear()
        shapes = [self.branch] * self.has("branches") + [self.loop] * self.has("loops")
        if shapes:
            for _ in range(self.random.randint(1, 2)):
                self.statements(1, 6)
                self.random.choice(shapes)()
            self.statements(1, 6)
        else:
            self.statements(6, 24)
        for register in self.unread[:] or self.defined[-1:]:
            if not self.stores or self.chance(0.9):
                self.store(register)
        return RandomKernel(self.seed, self.family, self.format, tuple(self.lines), self.stores)

    def has(self, feature: str) -> bool:
        return self.family in (feature, "mixed")

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def offset(self, index: int) -> int:
        return index * THREADS * self.format.bits // 8

    def fresh(self) -> str:
        register = f"%v{self.registers}"
        self.registers += 1
        self.defined.append(register)
        self.unread.append(register)
        return register

    def label(self) -> str:
        self.labels += 1
        return f"L{self.labels}"

    def guard(self) -> str:
        return f"@{self.random.choice(('', '!'))}{self.random.choice(PREDICATES)} "

    def constant(self) -> str:
        form = self.format
        fraction = self.random.getrandbits(form.fraction) if self.chance(0.6) else 0
        bits = form.encode(self.chance(0.3), self.random.randint(-1, 1), fraction)
        if form.element_bits > 16 and self.chance(0.7):
            return f"0f{bits:08X}" if form.bits == 32 else f"0d{bits:016X}"
        register = self.fresh()
        self.unread.remove(register)
        self.lines.append(f"mov.b{form.bits} {register}, {bits * 0x10001 if form.count == 2 else bits:#x}")
        return register

    def source(self, product_chance: float) -> str:
        products = [register for register in self.products if register in self.defined]
        if products and self.chance(product_chance):
            waiting = [register for register in products if register in self.unread]
            register = self.random.choice(waiting if waiting and self.chance(0.6) else products[-4:])
        else:
            others = [register for register in self.defined if register not in products]
            register = self.random.choice(others if others and self.chance(0.9) else self.defined)
        if register in self.unread:
            self.unread.remove(register)
        return register

    def store(self, register: str, guard: str = "") -> None:
        self.lines.append(f"{guard}st.global.b{self.format.bits} [%out+{self.offset(self.stores)}], {register}")
        self.stores += 1

    def modifiers(self, opcode: str) -> str:
        name, unusual = self.format.name, self.has("modifiers")
        arithmetic = opcode in ("mul", "add", "sub", "fma")
        rounds = opcode in ("fma", "div") or (arithmetic and self.chance(0.12 if unusual else 0.02))
        has_both = name in ("f32", "f16", "f16x2")
        flushes = has_both and unusual and self.flushes != self.chance(0.12)
        saturates = has_both and unusual and arithmetic and self.chance(0.08)
        return ".rn" * rounds + ".ftz" * flushes + ".sat" * saturates + f".{name}"

    def statements(self, least: int, most: int, overwrite: float = 0.0) -> None:
        for _ in range(self.random.randint(least, most)):
            if self.family != "sums" and self.chance(0.05):
                self.store(self.source(0.3), self.guard() if self.has("guards") and self.chance(0.5) else "")
            else:
                self.operation(max(overwrite, 0.4 * self.has("reuse")))

    def operation(self, overwrite: float) -> None:
        opcodes = ["mul"] * 10 + ["add"] * 8 + ["sub"] * 5
        if self.family != "sums":
            opcodes += ["neg", "neg", "mov", "fma", self.random.choice(("abs", "max"))]
        if self.family == "mixed" and self.format.element_bits > 16:
            opcodes.append("div")
        opcode = self.random.choice(opcodes)
        product_chance = {"add": 0.65, "sub": 0.65, "neg": 0.7, "mov": 0.7}.get(opcode, 0.08)
        arity = {"neg": 1, "abs": 1, "mov": 1, "fma": 3}.get(opcode, 2)
        sources = [self.source(product_chance) for _ in range(arity)]
        if arity == 2 and sources[0] == sources[1] and self.chance(0.9):
            sources[1] = self.source(0)
        if arity == 2 and self.has("constants") and self.chance(0.3):
            sources[self.chance(0.8)] = self.constant()
        guard = self.guard() if self.has("guards") and self.chance(0.2) else ""
        if guard or self.chance(overwrite):
            result = self.random.choice(self.defined)
            self.products = [register for register in self.products if register != result]
            self.unread += [result] * (result not in self.unread)
        else:
            result = self.fresh()
        if opcode == "mul" or (opcode in ("neg", "mov") and sources[0] in self.products):
            self.products.append(result)
        suffix = f".b{self.format.bits}" if opcode == "mov" else self.modifiers(opcode)
        self.lines.append(f"{guard}{opcode}{suffix} {result}, {', '.join(sources)}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Registers first written on a path that may be skipped are not read after it."""
        outer = len(self.defined)
        yield
        for register in self.defined[outer:]:
            if register in self.unread:
                self.unread.remove(register)
                self.store(register)
        del self.defined[outer:]

    def branch(self) -> None:
        skip = self.label()
        self.lines.append(f"{self.guard()}bra {skip}")
        with self.scope():
            self.statements(2, 7, overwrite=0.4)
        if self.chance(0.5):
            otherwise, skip = skip, self.label()
            self.lines += [f"bra {skip}", f"{otherwise}:"]
            with self.scope():
                self.statements(2, 7, overwrite=0.4)
        self.lines.append(f"{skip}:")

    def loop(self) -> None:
        """By default one to four rounds, by thread; ptxas may unroll the loop unless told not to."""
        top = self.label()
        self.lines += [f"mov.u32 %n, {self.rounds - 1}" if self.rounds else "and.b32 %n, %t, 3", f"{top}:"]
        if self.chance(0.5):
            self.lines.append('.pragma "nounroll"')
        self.statements(3, 8, overwrite=0.4)
        self.lines += ["sub.s32 %n, %n, 1", "setp.ge.s32 %more, %n, 0", f"@%more bra {top}"]
