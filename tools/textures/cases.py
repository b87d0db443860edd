"""Seeded random textures, each with one instruction that reads it at many places.

Digests recorded on hardware are listed by seed, so a change to what a seed gives means recording them again.
"""

import hashlib
import random
from dataclasses import dataclass

import numpy as np

THREADS = 256
GEOMETRIES = ("1d", "2d", "3d", "a1d", "a2d")
ADDRESS_MODES = ("clamp", "border", "wrap", "mirror")
DTYPES = ("f4", "f4", "f4", "f2", "f2", "u1", "i1", "u2", "i2", "u4", "i4")
ODD_FLOATS = (0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-40, 1e30, -1e30, 1.0, -1.0, 0.5)
REQUEST = np.dtype([("at", "u4", 3), ("layer", "u4"), ("offset", "i4", 3), ("level", "u4")])
"""What one thread reads. `at` and `level` are the bits of floats or of integers, as the instruction has it."""


def kernel_text(instruction, offsets=False):
    """`read(texture, requests, results)`, where a result is four words, or four halves and 8 bytes of zeros."""
    words = instruction.split(".")
    geometry, result = next(word for word in words if word in GEOMETRIES), words[-2]
    at = {"1d": "%x", "2d": "%x, %y", "3d": "%x, %y, %z, %z", "a1d": "%layer, %x", "a2d": "%layer, %x, %y, %y"}
    offset = {"1": "%dx", "2": "%dx, %dy", "3": "%dx, %dy, %dz, %dz"}[geometry[-2]]
    results = "{%v0, %v1}" if result == "f16x2" else "{%v0, %v1, %v2, %v3}"
    extras = ", %level" * ("level" in words) + f", {{{offset}}}" * offsets
    bits = 16 if result == "f16" else 32
    return f""".version 8.0
.target sm_90
.address_size 64
.visible .entry read(.param .u64 texture, .param .u64 requests, .param .u64 results)
{{
    .reg .b64 %texture, %request, %result;
    .reg .b32 %t, %x, %y, %z, %layer, %dx, %dy, %dz, %level;
    .reg .b{bits} %v<4>;
    ld.param.u64 %texture, [texture];
    ld.param.u64 %request, [requests];
    ld.param.u64 %result, [results];
    mov.u32 %t, %tid.x;
    mad.wide.u32 %request, %t, 32, %request;
    mad.wide.u32 %result, %t, 16, %result;
    ld.global.v4.b32 {{%x, %y, %z, %layer}}, [%request];
    ld.global.v4.b32 {{%dx, %dy, %dz, %level}}, [%request+16];
    {instruction} {results}, [%texture, {{{at[geometry]}}}]{extras};
    st.global.{words[-3]}.b{bits} [%result], {results};
    ret;
}}
"""


@dataclass(frozen=True)
class TextureCase:
    """`options` are those of `ptxemu.Texture`."""

    levels: list
    options: dict
    instruction: str
    offsets: bool
    requests: np.ndarray

    @property
    def text(self):
        return kernel_text(self.instruction, self.offsets)

    def results(self):
        return np.zeros((len(self.requests), 4), np.uint32)


def digest(results):
    return hashlib.sha256(results.tobytes()).hexdigest()[:8]


def generate(seed):
    rng = random.Random(seed)
    opcode = rng.choice(("tex", "tex", "tex.level", "tex.level", "tld4"))
    whole_coordinates = opcode != "tld4" and rng.random() < 0.15
    # Integer coordinates in one dimension need plain memory, which the recorder does not set up.
    geometry = rng.choice(("2d", "a2d") if opcode == "tld4" else GEOMETRIES[whole_coordinates:])
    dimensions, layers = int(geometry[-2]), [rng.randint(1, 4)] * geometry.startswith("a")
    sizes = [rng.randint(1, rng.choice((4, 20, (3000, 60, 20)[dimensions - 1]))) for _ in range(dimensions)]
    level_count = rng.randint(1, max(sizes).bit_length()) if opcode == "tex.level" else 1

    dtype, channels = np.dtype(rng.choice(DTYPES)), rng.choice((1, 2, 4))
    normalized_reads = dtype.kind != "f" and dtype.itemsize < 4 and rng.random() < 0.8
    gives_floats = dtype.kind == "f" or normalized_reads
    style = rng.choice(("plain", "plain", "any bits", "tiny", "odd"))
    levels = []
    for level in range(level_count):
        shape = [*layers, *(max(size >> level, 1) for size in reversed(sizes)), *[channels] * (channels > 1)]
        levels.append(_texels(rng, dtype, style, int(np.prod(shape))).reshape(shape))
    options = {
        "channels": channels,
        "layered": bool(layers),
        "filter": "linear" if gives_floats and rng.random() < 0.7 else "point",
        "mip_filter": "linear" if gives_floats and rng.random() < 0.5 else "point",
        "address": [rng.choice(ADDRESS_MODES) for _ in sizes],
        "normalized": rng.random() < (0.9 if level_count > 1 else 0.5),
        "read": "normalized" if normalized_reads else "element",
        "border": [_float(rng, -1.5, 1.5) if gives_floats else rng.getrandbits(30) for _ in range(4)],
    }

    result = "v4.f32" if gives_floats else "v4.u32" if dtype.kind == "u" else "v4.s32"
    if opcode == "tld4":
        opcode += "." + rng.choice("rgba")
    elif gives_floats and rng.random() < 0.1:
        result = rng.choice(("v4.f16", "v2.f16x2"))
    instruction = f"{opcode}.{geometry}.{result}.{'s32' if whole_coordinates else 'f32'}"
    spans = [1 if options["normalized"] and not whole_coordinates else size for size in sizes]
    return TextureCase(
        levels, options, instruction, rng.random() < 0.4, _requests(rng, spans, level_count, instruction)
    )


def _float(rng, low, high):
    return rng.choice(ODD_FLOATS) if rng.random() < 0.04 else rng.uniform(low, high)


def _texels(rng, dtype, style, count):
    raw = np.frombuffer(rng.randbytes(count * dtype.itemsize), f"u{dtype.itemsize}")
    if dtype.kind != "f" or style == "any bits":
        return raw.view(dtype).copy()
    if style == "tiny":
        sign, three_binades = 1 << 8 * dtype.itemsize - 1, (4 << np.finfo(dtype).nmant) - 1
        return (raw & (sign | three_binades)).view(dtype)
    odd_share = 0.6 if style == "odd" else 0
    values = [rng.choice(ODD_FLOATS) if rng.random() < odd_share else rng.uniform(-8, 8) for _ in range(count)]
    with np.errstate(over="ignore"):
        return np.array(values).astype(dtype)


def _requests(rng, spans, level_count, instruction):
    def column(low, high):
        if instruction.endswith("s32"):
            return np.array([rng.randint(int(low) - 1, int(high)) for _ in range(THREADS)], "i4").view("u4")
        # Half of them lie on a grid, to meet the edges of texels and the ties of rounding.
        values = np.array([_float(rng, low, high) for _ in range(THREADS)])
        values[::2] = np.round(values[::2] * 8) / 8
        return values.astype("f4").view("u4")

    requests, reach = np.zeros(THREADS, REQUEST), rng.choice((0.1, 0.1, 2.5))
    for axis, span in enumerate(spans):
        requests["at"][:, axis] = column(-reach * span, (1 + reach) * span)
        requests["offset"][:, axis] = [rng.choice((0, 1, -1, rng.randint(-40, 40))) for _ in range(THREADS)]
    requests["layer"] = [rng.choice((0, 0, 0, 1, 1, 2, 3, 2**32 - 1)) for _ in range(THREADS)]
    requests["level"] = column(-0.5, level_count)
    return requests
