"""Level 1: the routines on vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ptxemu.host.arguments import Address, Int
from ptxemu.host.blas.handles import Blas
from ptxemu.host.blas.operands import BlasArray, Numbers, Scalar, letter_type, real_type, result, vector, widened
from ptxemu.host.blas.work import submit
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api


def _names(routine: str, prefixes: str = "S D C Z") -> str:
    return " ".join(f"cublas{prefix}{routine}_v2" for prefix in prefixes.split())


def _pair(call: Call, count: int, x: int, x_step: int, y: int, y_step: int) -> list[BlasArray]:
    dtype = letter_type(call)
    return [vector(call, "x", x, dtype, count, x_step), vector(call, "y", y, dtype, count, y_step)]


def _factor_type(call: Call, routine: str) -> np.dtype[Any]:
    """The letter before the routine: `Csscal` scales complex numbers by a real one."""
    return letter_type(call, -len(routine) - 1)


@api(_names("axpy"))
def axpy(call: Call, handle: Blas, n: Int, alpha: Address, x: Address, x_step: Int, y: Address, y_step: Int) -> None:
    if n > 0:
        given, total = _pair(call, n, x, x_step, y, y_step)
        factor = Scalar(call, handle, "alpha", alpha, given.dtype)

        def compute() -> None:
            if factor.value:
                total.write(factor.value * widened(given.read()) + total.read())

        submit(call, handle, compute, [factor, given, total], [total])


@api(_names("scal", "S D C Z Cs Zd"))
def scale(call: Call, handle: Blas, n: Int, alpha: Address, x: Address, step: Int) -> None:
    if n > 0 and step > 0:
        scaled = vector(call, "x", x, letter_type(call), n, step)
        factor = Scalar(call, handle, "alpha", alpha, _factor_type(call, "scal"))
        submit(call, handle, lambda: scaled.write(factor.value * widened(scaled.read())), [factor, scaled], [scaled])


@api(_names("copy"))
def copy(call: Call, handle: Blas, n: Int, x: Address, x_step: Int, y: Address, y_step: Int) -> None:
    if n > 0:
        source, target = _pair(call, n, x, x_step, y, y_step)
        submit(call, handle, lambda: target.write(source.read()), [source], [target])


@api(_names("swap"))
def swap(call: Call, handle: Blas, n: Int, x: Address, x_step: Int, y: Address, y_step: Int) -> None:
    _transform(call, handle, _pair(call, n, x, x_step, y, y_step), [], lambda x, y: (y, x))


@api(_names("rot", "S D C Z Cs Zd"))
def rotate(
    call: Call, handle: Blas, n: Int, x: Address, x_step: Int, y: Address, y_step: Int, c: Address, s: Address
) -> None:
    cosine = Scalar(call, handle, "c", c, real_type(letter_type(call)))
    sine = Scalar(call, handle, "s", s, _factor_type(call, "rot"))

    def rotated(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
        return cosine.value * x + sine.value * y, cosine.value * y - np.conj(sine.value) * x

    _transform(call, handle, _pair(call, n, x, x_step, y, y_step), [cosine, sine], rotated)


@api(_names("rotm", "S D"))
def rotate_modified(
    call: Call, handle: Blas, n: Int, x: Address, x_step: Int, y: Address, y_step: Int, parameters: Address
) -> None:
    given = Scalar(call, handle, "param", parameters, letter_type(call), 5)

    def rotated(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
        """The flag says which entries of the matrix go without saying."""
        flag, xx, yx, xy, yy = given.values
        if flag == -2:
            return x, y
        if flag == 0:
            xx, yy = 1, 1
        elif flag > 0:
            yx, xy = -1, 1
        return xx * widened(x) + xy * widened(y), yx * widened(x) + yy * widened(y)

    _transform(call, handle, _pair(call, n, x, x_step, y, y_step), [given], rotated)


@api(_names("rotg", "S D"))
def make_rotation(call: Call, handle: Blas, a: Address, b: Address, c: Address, s: Address) -> None:
    places = [result(call, handle, *each, letter_type(call)) for each in zip("abcs", (a, b, c, s), strict=True)]

    def compute() -> None:
        x, y = (float(each.read()[0, 0]) for each in places[:2])
        length = math.copysign(math.hypot(x, y), x if abs(x) > abs(y) else y)
        cosine, sine = (x / length, y / length) if length else (1.0, 0.0)
        # One number from which both can be had again.
        packed = sine
        if length and abs(x) <= abs(y):
            packed = 1 / cosine if cosine else 1.0
        for place, value in zip(places, (length, packed, cosine, sine), strict=True):
            place.write(value)

    submit(call, handle, compute, places[:2], places)


@api("cublasSdot_v2 cublasDdot_v2 cublasCdotu_v2 cublasZdotu_v2 cublasCdotc_v2 cublasZdotc_v2")
def dot(call: Call, handle: Blas, n: Int, x: Address, x_step: Int, y: Address, y_step: Int, total: Address) -> None:
    product = np.vdot if call.site.function.endswith("c") else np.dot
    _reduce(call, handle, _pair(call, n, x, x_step, y, y_step), product, total, letter_type(call))


@api(_names("nrm2", "S D Sc Dz"))
def norm(call: Call, handle: Blas, n: Int, x: Address, step: Int, total: Address) -> None:
    given = vector(call, "x", x, _factor_type(call, "nrm2"), n, step)
    _reduce(call, handle, [given], lambda x: np.hypot.reduce(abs(x)), total, letter_type(call))


@api(_names("asum", "S D Sc Dz"))
def absolute_sum(call: Call, handle: Blas, n: Int, x: Address, step: Int, total: Address) -> None:
    given = vector(call, "x", x, _factor_type(call, "asum"), n, step)
    _reduce(call, handle, [given], lambda x: _sizes(x).sum(), total, letter_type(call))


@api(f"{_names('amax', 'Is Id Ic Iz')} {_names('amin', 'Is Id Ic Iz')}")
def extreme(call: Call, handle: Blas, n: Int, x: Address, step: Int, index: Address) -> None:
    """Its index counts from 1."""
    given = vector(call, "x", x, letter_type(call, 1), n, step)
    find = np.argmax if call.site.function.endswith("max") else np.argmin
    _reduce(call, handle, [given], lambda x: find(_sizes(x)) + 1, index, np.int32)


def _sizes(values: Numbers) -> Numbers:
    sizes: Numbers = abs(values.real) + abs(values.imag)
    return sizes


def _transform(
    call: Call,
    handle: Blas,
    pair: list[BlasArray],
    scalars: list[Scalar],
    change: Callable[[Numbers, Numbers], tuple[Numbers, Numbers]],
) -> None:
    def compute() -> None:
        for operand, values in zip(pair, change(pair[0].read(), pair[1].read()), strict=True):
            operand.write(values)

    if pair[0].columns > 0:
        submit(call, handle, compute, [*scalars, *pair], pair)


def _reduce(
    call: Call, handle: Blas, vectors: list[BlasArray], reduce: Callable[..., Any], address: int, dtype: DTypeLike
) -> None:
    """With no elements the result is zero, and so it is for a lone vector that does not run forwards."""
    if vectors[0].columns <= 0 or (len(vectors) == 1 and vectors[0].step <= 0):
        vectors = []
    place = result(call, handle, "result", address, dtype)

    def compute() -> None:
        place.write(reduce(*(widened(each.read()[0]) for each in vectors)) if vectors else 0)

    submit(call, handle, compute, vectors, [place])
