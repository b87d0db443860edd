"""Runs one product on matrices of raw bits, and draws such matrices."""

import functools
import re
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from tests.isa.tensor import model
from tests.isa.tensor.model import BITS, FLOATS
from tests.kernels import kernel


class Form(NamedTuple):
    opcode: str
    m: int
    n: int
    k: int
    dtype: str
    atype: str
    btype: str
    ctype: str
    option: str = ""
    sparse: bool = False
    orders: str = "row.col"

    @property
    def threads(self):
        return 128 if self.opcode == "wgmma" else 32

    @property
    def has_quad_pairs(self):
        return (self.opcode, self.m, self.atype) == ("mma", 8, "f16")

    @property
    def shapes(self):
        """Of A as it is stored, B and C."""
        batch = 4 if self.has_quad_pairs else 1
        return (batch * self.m, self.k // (1 + self.sparse)), (batch * self.k, self.n), (batch * self.m, self.n)

    def __str__(self):
        sp, shape = ".sp" * self.sparse, f"m{self.m}n{self.n}k{self.k}"
        if self.opcode == "wgmma":
            return f"wgmma.mma_async{sp}.sync.aligned.{shape}.{self.dtype}.{self.atype}.{self.btype}{self.option}"
        factors = "" if (self.opcode, self.atype) == ("wmma", "f16") else f".{self.atype}.{self.btype}"
        opcode = "wmma.mma" if self.opcode == "wmma" else f"mma{sp}"
        return f"{opcode}.sync.aligned.{shape}.{self.orders}.{self.dtype}{factors}.{self.ctype}{self.option}"


def forms(opcode, table):
    """From lines of shapes, then `dtype.atype.btype.ctype` and any further modifiers."""
    found = []
    for line in table.strip().splitlines():
        *shapes, types = line.split()
        dtype, atype, btype, ctype, *others = types.split(".")
        orders = ".".join(word for word in others if word in ("row", "col")) or "row.col"
        option = "".join(f".{word}" for word in others if word not in ("row", "col"))
        for shape in shapes:
            m, n, k = map(int, re.findall(r"\d+", shape))
            sparse = opcode.endswith(".sp")
            found.append(Form(opcode.removesuffix(".sp"), m, n, k, dtype, atype, btype, ctype, option, sparse, orders))
    return found


def registers(name, count):
    return "{" + ", ".join(f"%{name}_{index}" for index in range(count)) + "}"


def declare_and_move(name, count, bits=32, *, store=False):
    """Registers that come from, or go to, this thread's row of the parameter with their name."""
    text = f"mad.wide.u32 %d0, %t, {count * bits // 8}, %{name};"
    for index in range(count):
        register, address = f"%{name}_{index}", f"[%d0 + {index * bits // 8}]"
        text += f"st.b{bits} {address}, {register};" if store else f"ld.b{bits} {register}, {address};"
    return f".reg .b{bits} %{name}_<{count}>;", text


def fragments(form, operand, matrix):
    type = {"a": form.atype, "b": form.btype, "c": form.ctype, "d": form.dtype}[operand]
    return model.pack(matrix[model.positions(form, operand)], BITS[type])


@functools.cache
def _kernel(form, sizes, selector, target):
    bits = max(BITS[form.atype], 32)
    counts = dict(zip("abcze", (size * 8 // bits or 1 for size in sizes), strict=True))
    declarations, moves = zip(
        *(
            declare_and_move(name, count, 32 if name == "e" else bits, store=name == "z")
            for name, count in counts.items()
        ),
        strict=True,
    )
    operands = ", ".join(registers(name, counts[name]) for name in "zabc") + f", %e_0, {selector}" * form.sparse
    loads = "".join(move for name, move in zip(counts, moves, strict=True) if name != "z")
    return kernel(f"{''.join(declarations)} {loads} {form} {operands}; {moves[3]}", "a b c z e", target=target)


def run(form, a, b, c, chip="h100", metadata=None, selector=0):
    """D's fragments, from an `mma` or a `wmma.mma`."""
    d = fragments(form, "d", np.zeros_like(c))
    arguments = [fragments(form, "a", a), fragments(form, "b", b), fragments(form, "c", c), d]
    arguments.append(np.zeros((32, 4), np.uint8) if metadata is None else metadata)
    target = {"v100": "sm_70", "a100": "sm_80", "ada": "sm_89"}.get(chip, "sm_90")
    _kernel(form, tuple(each.shape[1] for each in arguments), selector, target)(1, 32, arguments, chip=chip)
    return d


def edges(type):
    """Zeros, subnormals, the ends of the range, infinities and NaNs, as bits."""
    bits = BITS[type]
    sign, mask = 1 << bits - 1, (1 << bits) - 1
    if type not in FLOATS:
        return [number & mask for number in (0, 1, -1, sign, sign - 1, sign + 5, sign - 6)]
    infinity, one = (int(raw) for raw in model.encode(np.array([np.inf, 1]), type))
    least = 1 << 13 if type == "tf32" else 1
    magnitudes = 0, least, 3 * least, one, one + least, one - least, infinity - least, infinity, sign - 1, infinity | 1
    return [magnitude | negative for magnitude in magnitudes for negative in (0, sign)]


@st.composite
def small_integers(draw, form):
    """A, B and C as numbers whose every sum is exact."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    types = form.atype, form.btype, form.ctype
    ranges = [(0, 2) if type == "b1" else (0, 4) if type[0] == "u" else (-3, 4) for type in types]
    return [rng.integers(*bounds, shape).astype(float) for bounds, shape in zip(ranges, form.shapes, strict=True)]


def as_bits(form, numbers):
    return [model.encode(each, type) for each, type in zip(numbers, (form.atype, form.btype, form.ctype), strict=True)]


@st.composite
def adversarial(draw, form):
    """A, B and C as bits. Rows and columns differ in scale, so one draw mixes many kinds of sum."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    spread, density = draw(st.sampled_from([3, 0, 12])), draw(st.sampled_from([1, 0.3]))
    oddness, reach = draw(st.sampled_from([0, 0.02, 0.3])), draw(st.sampled_from([0, 0.6, 1.1]))
    types = form.atype, form.btype, form.ctype
    if form.dtype == "s32":
        found = [
            rng.integers(0, 1 << BITS[type], shape, np.uint64) for type, shape in zip(types, form.shapes, strict=True)
        ]
        oddness = 0.5
    else:
        limit = int(reach * -model.LOWEST.get(form.atype, -100)) + 1
        (m, _), (_, n), _ = form.shapes
        rows, columns = 2.0 ** rng.integers(-limit, limit, (m, 1)), 2.0 ** rng.integers(-limit, limit, n)
        numbers = [
            rng.normal(size=shape) * scale * 2.0 ** rng.integers(-spread, 1, shape) * (rng.random(shape) < density)
            for shape, scale in zip(form.shapes, (rows, columns, rows * columns), strict=True)
        ]
        found = as_bits(form, numbers)
        if draw(st.booleans()) and form.shapes[0][1] == form.shapes[1][0]:
            with np.errstate(all="ignore"):
                found[2] = model.encode(-model.decode(found[0], types[0]) @ model.decode(found[1], types[1]), types[2])
    if form.dtype == "f64":
        return [np.where(each << 1 == 0, 0, each).astype(np.uint64) for each in found]
    return [
        np.where(rng.random(each.shape) < oddness, rng.choice(np.array(edges(type), np.uint64), each.shape), each)
        for each, type in zip(found, types, strict=True)
    ]
