"""Tensor Cores in plain NumPy, sharing no code or table with ptxemu. Matrices are arrays of raw bits."""

from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16, "f64": 64}
BITS |= dict.fromkeys(("tf32", "f32", "s32"), 32)
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64}
FLOATS |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
LOWEST = {"f16": -14, "bf16": -126, "tf32": -126, "f32": -126, "e4m3": -6, "e5m2": -14}
NARROW = {"e2m1": (2, 1), "e2m3": (2, 3), "e3m2": (3, 2), "e4m3": (4, 3), "e5m2": (5, 2)}
LOWEST |= {"e2m1": 0, "e2m3": 0, "e3m2": -2, "ue4m3": -6, "ue8m0": -127}


class Core(NamedTuple):
    block: int
    bits: int
    floor_f32: int
    floor_f16: int


CORES = {
    "v100": Core(4, 23, -999, -19),
    "a100": Core(8, 24, -132, -20),
    "ada": Core(8, 24, -132, -20),
    "h100": Core(16, 25, -133, -21),
    "b200": Core(16, 25, -133, -21),
}


def decode(raw, type):
    if type not in FLOATS:
        signed = raw.astype(np.int64)
        return signed - (signed >> BITS[type] - 1 << BITS[type]) if type[0] == "s" else signed
    raw = raw >> 13 << 13 if type == "tf32" else raw
    with np.errstate(all="ignore"):
        return raw.astype(f"u{BITS[type] // 8}").view(FLOATS[type]).astype(np.float64)


def encode(numbers, type):
    if type not in FLOATS:
        return (numbers.astype(np.int64) & (1 << BITS[type]) - 1).astype(np.uint64)
    with np.errstate(all="ignore"):
        raw = numbers.astype(FLOATS[type]).view(f"u{BITS[type] // 8}").astype(np.uint64)
    return np.where(np.isnan(numbers), np.uint64((1 << BITS[type] - 1) - 1), raw)


def _exponents(numbers, type):
    return np.where(numbers == 0, -9999, np.maximum(np.frexp(numbers)[1] - 1, LOWEST[type]))


def narrow_values(type):
    """What each code of a narrow float or a scale means."""
    if type == "ue8m0":
        return np.append(2.0 ** np.arange(-127, 128), np.nan)
    exponent_bits, fraction_bits = NARROW[type.removeprefix("u")]
    exponent, fraction = np.divmod(np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits)
    values = ((exponent > 0) + fraction / 2**fraction_bits) * 2.0 ** (np.maximum(exponent, 1) - 1 + LOWEST[type])
    if type == "e5m2":
        values[-4:] = np.inf, np.nan, np.nan, np.nan
    elif type.endswith("e4m3"):
        values[-1] = np.nan
    return values if type[0] == "u" else np.append(values, -values)


def step(a, b, c, types, core):
    """`a` and `b` are [row][column][k]. `types` are those of a, b and c."""
    atype, btype, ctype = types
    return _aligned_sum(a * b, _exponents(a, atype) + _exponents(b, btype), c, ctype, core)


def scaled_step(a, b, c, types, a_scales, b_scales):
    """Blackwell's, with an f32 C. `types` are those of a, b and the scales, which are [row][column][block]."""
    atype, btype, stype = types
    scales, shifts = a_scales * b_scales, _exponents(a_scales, stype) + _exponents(b_scales, stype)
    if a.shape[-1] == 32:
        exponents = _exponents(a, atype) + _exponents(b, btype) + shifts
        return _aligned_sum(a * b * scales, exponents, c, "f32", CORES["b200"])
    groups = (a * b).reshape(*c.shape, 4, 16)
    scales, shifts = (np.repeat(each, 4 // each.shape[-1], axis=-1) for each in (scales, shifts))
    exponents = np.where(groups.any(-1), shifts, -9999)
    return _aligned_sum(groups.sum(-1) * scales, exponents, c, "f32", Core(4, 35, -139, 0))


def _aligned_sum(terms, exponents, c, ctype, core):
    terms, exponents = np.dstack([terms, c]), np.dstack([exponents, _exponents(c, ctype)])
    unit = 2.0 ** (np.maximum(exponents.max(-1), core.floor_f16 if ctype == "f16" else core.floor_f32) - core.bits)
    total = np.trunc(terms / unit[..., None]).sum(-1) * unit
    if ctype == "f16":
        return total.astype(np.float16).astype(np.float64) + 0.0
    last_place = 2.0 ** (np.maximum(np.frexp(total)[1] - 1, -126) - min(core.bits, 23))
    total = np.trunc(total / last_place) * last_place
    return np.where(abs(total) >= 2.0**128, np.copysign(np.inf, total), total) + 0.0


def _fused(a, b, c, rounding):
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    nearest = float(exact)
    towards = {"rm": -np.inf, "rp": np.inf, "rz": np.copysign(np.inf, -nearest)}.get(rounding)
    is_wrong_side = towards is not None and (Fraction(nearest) < exact) == (towards > 0)
    return float(np.nextafter(nearest, towards)) if is_wrong_side and Fraction(nearest) != exact else nearest


def multiply(form, a, b, c, chip="h100", kept=None):
    """D's bits. For a sparse A, `kept` is the k of each stored element."""
    with np.errstate(all="ignore"):
        a, b, c = decode(a, form.atype), decode(b, form.btype), decode(c, form.ctype)
        if form.has_quad_pairs:
            b = np.repeat(b.reshape(4, 4, 8), 8, axis=0)
        else:
            b = b[np.broadcast_to(np.arange(form.k), a.shape) if kept is None else kept]
        a, b = np.broadcast_arrays(a[:, None, :], b.swapaxes(1, 2))
        return encode(_accumulate(form, a, b, c, chip), form.dtype)


def _accumulate(form, a, b, c, chip):
    k, core = a.shape[-1], CORES[chip]
    if form.dtype == "s32":
        total = c + (a ^ b if "xor" in form.option else a * b).sum(-1)
        return total.clip(-(2**31), 2**31 - 1) if "satfinite" in form.option else total
    if form.dtype == "f64":
        for index in range(k):
            c = np.vectorize(_fused)(a[..., index], b[..., index], c, form.option[1:])
        return c
    if form.has_quad_pairs and chip != "v100":
        (p0, p1, p2, p3), c = np.moveaxis((a * b).astype(np.float32), -1, 0), c.astype(np.float32)
        return (c + (p0 + p1)) + (p2 + p3) if form.dtype == "f16" else c + ((((0 + p0) + p1) + p2) + p3)

    ctype, bits = form.ctype if form.ctype == form.dtype else "f32", BITS[form.atype]
    if bits == 8 and form.opcode == "mma" and chip != "ada":
        total = np.zeros_like(c)
        for half in np.arange(k) % 4 < 2, np.arange(k) % 4 >= 2:
            total = step(a[..., half], b[..., half], total, ("f16", "f16", ctype), core)
        return total.astype(FLOATS[ctype]) + c.astype(FLOATS[ctype])
    block = 4 if (form.opcode, form.atype) == ("wmma", "tf32") else core.block * 16 // bits
    for start in range(0, k, block):
        part, types = slice(start, start + block), (form.atype, form.btype, ctype)
        c = step(a[..., part], b[..., part], c, types, core._replace(bits=13) if bits == 8 else core)
    return c


def positions(form, operand):
    """The row and the column of each element of a fragment: two arrays, [thread][element]."""
    bits = BITS[{"a": form.atype, "b": form.btype, "c": form.ctype, "d": form.dtype}[operand]]
    m, n, k = form.m, form.n, form.k // 2 if form.sparse and operand == "a" else form.k
    if (m, n) == (8, 32):
        return positions(form._replace(m=32, n=8), {"a": "b", "b": "a"}.get(operand, operand))[::-1]
    threads, size = form.threads, {"a": m * k, "b": k * n}.get(operand, m * n)
    thread, i = np.indices((threads, size * (4 if form.has_quad_pairs else 1) // threads))
    if form.has_quad_pairs:
        return _quad_pair_positions(form, operand, bits, thread, i)
    g, t, e = thread // 32 * 16 + thread % 32 // 4, thread % 4, max(32 // bits, 1)
    if operand == "b":
        tile, i = divmod(i, k // 4)
        row, column = (i // e * 4 + t) * e + i % e, g + 8 * tile
    else:
        e, width = (e, k) if operand == "a" else (2, n)
        tile, i = divmod(i, width // 2)
        down, across = (0, i // e) if m == 8 else (i // e % 2, i // e // 2)
        row, column = 16 * tile + g + 8 * down, (4 * across + t) * e + i % e
    copies = 16 // row.shape[1] if form.opcode == "wmma" and form.atype == "f16" and operand in "ab" else 1
    return np.tile(row, copies), np.tile(column, copies)


def _quad_pair_positions(form, operand, bits, lane, i):
    product, upper, t = lane // 4 % 4, lane // 16 * 4, lane % 4
    if operand == "a":
        return (8 * product + upper + t, i) if form.orders.startswith("row") else (8 * product + upper + i, t)
    if operand == "b":
        return (4 * product + t, upper + i) if form.orders.endswith("row") else (4 * product + i, upper + t)
    if bits == 16:
        return 8 * product + upper + t, i
    return 8 * product + upper + lane % 2 + (i & 2), (i & 4) + (lane & 2) + i % 2


def pack(elements, bits):
    """Each row of elements as bytes."""
    spread = elements[..., None] >> np.arange(bits, dtype=np.uint64) & 1
    return np.packbits(spread.astype(np.uint8).reshape(len(elements), -1), axis=1, bitorder="little")


def sparsity(form, selector, rng):
    """A random choice of stored elements: their k, and each thread's metadata, with noise where it is not read."""
    bits = BITS[form.atype]
    chunk = {32: 2, 4: 8}.get(bits, 4)
    chunks = form.k // chunk
    if bits == 32:
        picks = rng.integers(0, 2, (form.m, chunks, 1))
        nibbles, within = 4 + 10 * picks[..., 0], picks
    else:
        picks = rng.permuted(np.broadcast_to(np.arange(4), (form.m, chunks, 4)), axis=2)[..., :2]
        nibbles = picks[..., 0] + 4 * picks[..., 1]
        within = picks if bits > 4 else (2 * picks[..., None] + [0, 1]).reshape(form.m, chunks, 4)
    thread, nibble = np.indices((form.threads, 8))
    g, (chosen, h) = thread // 32 * 16 + thread % 32 // 4, divmod(thread % 4, chunks // 4)
    at = (g + 8 * (nibble // 4), 4 * h + nibble % 4) if bits >= 16 else (g + 8 * (h % 2), 8 * (h // 2) + nibble)
    metadata = np.where(chosen == selector, nibbles[at], rng.integers(0, 16, thread.shape))
    return (np.arange(chunks)[:, None] * chunk + within).reshape(form.m, -1), pack(metadata.astype(np.uint64), 4)
