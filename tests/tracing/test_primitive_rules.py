"""Each primitive's derivative against finite differences in float64, and its vectorisation against a loop."""

import zlib

import numpy as np
import pytest

from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.gk import GRADIENTS, MAPPED, WATCH
from graphkiln.dialects.prim import checks, contractions, lists, movement, reductions, scalars, sources, views
from graphkiln.dialects.prim.control import WHILE, YIELD
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.dialects.prim.rules.registry import DERIVATIVES, VECTORIZATIONS
from graphkiln.ir import Module, Region, TensorType
from graphkiln.ir.types import C128, F32, F64, I64
from graphkiln.ir.verifier import verify
from graphkiln.passes.autodiff.apply_transforms import apply_transforms
from support.programs import build, no_host, type_of


def real(*shape, low=-2.0, high=2.0):
    return lambda numbers: numbers.uniform(low, high, shape)


def imaginary(*shape):
    return lambda numbers: numbers.uniform(0.3, 1, shape) + 1j * numbers.uniform(-1, 1, shape)


def whole(*shape, low=0, high=3):
    return lambda numbers: numbers.integers(low, high, shape)


def scalar(primitive, *makers):
    return (lambda b, *operands: b.apply(primitive, *operands)), *makers


def conv(strides, dilations, low, size, groups=1):
    return lambda b, x, w: b.conv(x, w, strides=strides, dilations=dilations, low=low, size=size, groups=groups)


def windows(window, strides, dilations, counts):
    return lambda b, x: b.emit(views.WINDOWS, x, window=window, strides=strides, dilations=dilations, counts=counts)


def through_lists(b, x, y):
    items = b.emit(lists.LIST_RESIZE, b.emit(lists.LIST_SPLIT, x), length=4)
    row = b.emit(lists.LIST_GET, items, index=1, shape=y.shape, dtype=F64)
    items = b.emit(lists.LIST_SET, items, b.mul(row, y), index=0)
    return b.emit(lists.LIST_STACK, items, shape=y.shape, dtype=F64)


def into_new_list(b, x):
    items = b.emit(lists.LIST_SET, b.emit(lists.LIST_NEW, element=x.type, length=2), x, index=1)
    sizes = b.emit(lists.LIST_SHAPE, items, index=1, rank=1)
    return b.mul(b.emit(lists.LIST_STACK, items, shape=x.shape, dtype=F64), b.cast(sizes, F64))


ANY, UNIT, POSITIVE = real(2, 3), real(2, 3, low=-0.9, high=0.9), real(2, 3, low=1.1, high=3)
s = scalars
CASES = {
    **{p.mnemonic: scalar(p, ANY) for p in (s.NEG, s.ABS, s.FLOOR, s.CEIL, s.ROUND, s.EXP, s.EXPM1, s.TANH, s.SIGMOID)},
    **{p.mnemonic: scalar(p, ANY) for p in (s.ERF, s.ERFC, s.SIN, s.COS, s.ATAN, s.SINH, s.COSH, s.ASINH)},
    **{p.mnemonic: scalar(p, UNIT) for p in (s.TAN, s.ASIN, s.ACOS, s.ATANH, s.LOG1P)},
    **{p.mnemonic: scalar(p, POSITIVE) for p in (s.SQRT, s.LOG, s.LGAMMA, s.ACOSH)},
    **{p.mnemonic: scalar(p, ANY, ANY) for p in (s.ADD, s.SUB, s.MUL, s.MAX, s.MIN, s.MAX_NUMBER, s.MIN_NUMBER)},
    **{p.mnemonic: scalar(p, ANY, POSITIVE) for p in (s.DIV, s.REM, s.ATAN2, s.COMPLEX)},
    **{f"complex {p.mnemonic}": scalar(p, imaginary(3)) for p in (s.REAL, s.IMAG, s.SQRT, s.EXP, s.LOG, s.TANH, s.SIN)},
    **{f"complex {p.mnemonic}": scalar(p, imaginary(3), imaginary(3)) for p in (s.MUL, s.DIV, s.POW)},
    **{
        p.mnemonic: scalar(p, whole(4, low=-9, high=9), whole(4, low=1))
        for p in (s.FLOOR_DIV, s.FLOOR_MOD, s.AND, s.OR)
    },
    **{p.mnemonic: scalar(p, whole(4), whole(4)) for p in (s.XOR, s.SHIFT_LEFT, s.SHIFT_RIGHT, s.EQ, s.NE, s.LT, s.LE)},
    "not": scalar(s.NOT, whole(4)),
    "pow": scalar(s.POW, POSITIVE, ANY),
    "select": (lambda b, x, y: b.select(b.lt(x, y), b.mul(x, x), y), ANY, ANY),
    "cast": (lambda b, x: b.cast(x, C128), ANY),
    "bitcast": (lambda b, x: b.emit(s.BITCAST, x, dtype=I64), ANY),
    "reshape": (lambda b, x: b.reshape(x, (3, 1, 2)), ANY),
    "assume_shape": (lambda b, x: b.emit(views.ASSUME_SHAPE, x, shape=(2, 3)), ANY),
    "transpose": (lambda b, x: b.transpose(x, (2, 0, 1)), real(2, 3, 4)),
    "broadcast": (lambda b, x: b.broadcast(x, (2, 3, 2, 4)), real(3, 1, 4)),
    "slice": (lambda b, x: b.slice(x, (1, 0), (2, 2), (1, 2)), real(3, 5)),
    "slice backwards": (lambda b, x: b.slice(x, (2, 4), (2, 2), (-1, -3)), real(3, 5)),
    "slice at data": (lambda b, x, i: b.slice(x, (b.as_dim(i), 1), (2, 2)), real(5, 3), whole()),
    "pad at data": (lambda b, x, i: b.pad(x, (b.as_dim(i) - 1, 1), (3, 4), 2), ANY, whole()),
    "windows apart": (windows((2, 1), (3, 1), (1, 1), (2, 2)), real(6, 2)),
    "windows overlapping": (windows((3, 2), (2, 1), (1, 2), (3, 2)), real(8, 4)),
    "windows many deep": (windows((18,), (1,), (1,), (3,)), real(20)),
    "pad": (lambda b, x, fill: b.pad(x, (1, 0), (4, 6), fill, (1, 2)), ANY, real()),
    "pad that crops": (lambda b, x: b.pad(x, (-1, 1), (2, 4), 0, (2, 2)), ANY),
    "concat": (lambda b, x, y: b.concat([x, y, x], 1), ANY, real(2, 1)),
    "gather": (lambda b, x, i: b.gather(x, i, 1), real(2, 3, 2), whole(2, 2, low=-1, high=5)),
    "gather in batches": (lambda b, x, i: b.gather(x, i, 2, 1), real(2, 2, 3), whole(2, 4)),
    "gather one of each": (lambda b, x, i: b.gather(x, i, 1, 1), ANY, whole(2)),
    **{
        f"scatter {how}": (
            lambda b, x, i, y, how=how: b.scatter(x, i, y, how),
            real(3, 2),
            whole(6, low=-1, high=4),
            real(6, 2),
        )
        for how in ("assign", "add", "mul", "max", "min", "max_number")
    },
    **{
        f"reduce {how}": (lambda b, x, how=how: b.reduce(x, (0, 2), how), real(2, 3, 2))
        for how in ("add", "mul", "max", "min", "max_number", "min_number")
    },
    **{f"scan {how}": (lambda b, x, how=how: b.scan(x, 1, how), real(2, 4, 2)) for how in ("add", "mul", "max", "min")},
    "complex product": (lambda b, x: b.reduce(x, [0], "mul"), imaginary(3)),
    "argsort": (lambda b, x: b.gather(x, b.argsort(x), 1, 1), ANY),
    "dot": (lambda b, x, w: b.emit(contractions.DOT, x, w), real(2, 2, 3), real(3, 4)),
    "dot in batches": (lambda b, x, w: b.emit(contractions.DOT, x, w), real(2, 2, 3), real(2, 3, 4)),
    "outer product": (lambda b, x, w: b.emit(contractions.DOT, x, w), real(2, 3, 1), real(1, 4)),
    "complex dot": (lambda b, x, w: b.emit(contractions.DOT, x, w), imaginary(2, 3), imaginary(3, 2)),
    "conv": (conv((1, 1), (1, 1), (1, 1), (3, 4)), real(2, 3, 4, 2), real(3, 3, 2, 3)),
    "conv strided": (conv((2, 3), (2, 1), (1, 0), (3, 2)), real(1, 6, 6, 2), real(2, 2, 2, 2)),
    "conv in groups": (conv((2,), (1,), (3,), (4,), 2), real(2, 5, 4), real(3, 2, 6)),
    "conv depthwise": (conv((1, 1), (1, 1), (0, 1), (2, 3), 2), real(1, 3, 3, 2), real(2, 2, 1, 4)),
    "lists": (through_lists, real(3, 2), real(2)),
    "new list": (into_new_list, real(3)),
    "iota and dims": (
        lambda b, x, n: b.mul(x, b.cast(b.add(b.iota((3,)), b.dims(b.as_dim(n) // 2)), F64)),
        ANY,
        whole(),
    ),
    "checks": (
        lambda b, x, n: (b.check(b.lt(x, 9), "large"), b.require_le(b.as_dim(n), 5, "many"), x)[2],
        ANY,
        whole(),
    ),
}


def drawn(name):
    body, *makers = CASES[name]
    numbers = np.random.default_rng(zlib.crc32(name.encode()))
    return body, makers, numbers


def transformed(body, *arrays):
    function = build(body, *arrays)
    apply_transforms(module := Module({"main": function}))
    verify(module)
    return function


def runner(body, *arrays):
    run = ReferenceExecutable(transformed(body, *arrays), no_host).run
    return lambda *values: run(*(np.array(value, order="C") for value in values))


def gradient_of(body, count):
    """A body that takes a seed after the operands, and gives the gradients of the inexact ones."""

    def gradient(b, *values):
        watched = [b.create(WATCH, [x], [x.type]).result if x.dtype.kind in "fc" else x for x in values[:count]]
        sources = [x for x in watched if x.dtype.kind in "fc"]
        attrs = {"ys": 1, "variables": ("",) * len(sources)}
        operands = [body(b, *watched), values[count], *sources, sources[0]]
        return b.create(GRADIENTS, operands, [x.type for x in sources], attrs).results

    return gradient


def like(array, numbers):
    return numbers.normal(size=array.shape) + (1j * numbers.normal(size=array.shape) if array.dtype.kind == "c" else 0)


def assert_matches_differences(body, arrays, numbers):
    forward = runner(body, *arrays)
    seed = np.asarray(like(forward(*arrays)[0], numbers))
    gradients = runner(gradient_of(body, len(arrays)), *arrays, seed)(*arrays, seed)
    inexact = [position for position, x in enumerate(arrays) if x.dtype.kind in "fc"]
    for position, gradient in zip(inexact, gradients, strict=True):
        for _ in range(3):
            step = 1e-6 * like(arrays[position], numbers)
            ahead, behind = (
                forward(*(x + sign * step if i == position else x for i, x in enumerate(arrays)))[0] for sign in (1, -1)
            )
            expected = np.vdot(seed, ahead - behind).real / 2e-6
            assert np.vdot(gradient, step).real / 1e-6 == pytest.approx(expected, rel=1e-6, abs=1e-7)
    return seed


def is_differentiable(name):
    body, makers, numbers = drawn(name)
    return build(body, *(np.asarray(make(numbers)) for make in makers)).results[0].dtype.kind in "fc"


@pytest.mark.parametrize("name", list(filter(is_differentiable, CASES)))
def test_first_and_second_derivatives_match_finite_differences(name):
    body, makers, numbers = drawn(name)
    arrays = [np.asarray(make(numbers)) for make in makers]
    seed = assert_matches_differences(body, arrays, numbers)
    gradient = gradient_of(body, len(arrays))
    for output in range(sum(x.dtype.kind in "fc" for x in arrays)):
        assert_matches_differences(lambda b, *values, n=output: gradient(b, *values)[n], [*arrays, seed], numbers)


@pytest.mark.parametrize("name", CASES)
def test_vectorisation_matches_a_loop_for_any_choice_of_mapped_operands(name):
    body, makers, numbers = drawn(name)
    rows = [[np.asarray(make(numbers)) for make in makers] for _ in range(3)]
    one_row = runner(body, *rows[0])
    for choice in range(1, 1 << len(makers)):
        flags = [bool(choice >> position & 1) for position in range(len(makers))]
        arrays = [np.stack(column) if flag else column[0] for flag, column in zip(flags, zip(*rows))]

        def mapped(b, *values, flags=flags):
            tensors = [x for x, flag in zip(values, flags) if flag]
            tensors = [b.require_shape(x, (tensors[0].shape[0], *x.shape[1:])) for x in tensors]
            region = Region(TensorType(x.shape[1:], x.dtype) for x in tensors)
            own = iter(region.arguments)
            with b.inside(region):
                (y,) = b.create(
                    YIELD, [body(b, *(next(own) if flag else x for x, flag in zip(values, flags)))]
                ).operands
            return b.create(
                MAPPED, tensors, [TensorType((tensors[0].shape[0], *y.shape), y.dtype)], {}, [region]
            ).result

        function = transformed(mapped, *(type_of(x, [0] * flag) for x, flag in zip(arrays, flags)))
        assert not any(op.kind is WHILE for op in function.body.walk())
        expected = [one_row(*(x if flag else first for x, first, flag in zip(row, rows[0], flags)))[0] for row in rows]
        np.testing.assert_allclose(ReferenceExecutable(function, no_host).run(*arrays)[0], expected, rtol=1e-12)


def test_a_narrowing_cast_hands_its_gradient_back_in_the_wider_type():
    x, seed = np.array([1.0, 2.0]), np.array([3, 4], np.float32)
    (gradient,) = runner(gradient_of(lambda b, x: b.cast(x, F32), 1), x, seed)(x, seed)
    assert gradient.dtype == np.float64 and gradient.tolist() == [3, 4]


def test_the_cases_cover_every_primitive_and_each_has_its_rules():
    families = (checks, contractions, lists, movement, reductions, scalars, sources, views)
    every = {kind for family in families for kind in vars(family).values() if isinstance(kind, Primitive)}
    covered = set()
    for name in CASES:
        body, makers, numbers = drawn(name)
        covered |= {op.kind for op in build(body, *(np.asarray(make(numbers)) for make in makers)).body.walk()}
    assert every - covered == {sources.IOTA}  # which folds to a constant there
    without_operands = {sources.CONSTANT, sources.DIMS, sources.IOTA, lists.LIST_NEW}
    in_the_pass = {checks.CHECK, checks.CHECK_DIMS, sources.READ_DIM, lists.LIST_SHAPE}
    assert every - VECTORIZATIONS.keys() == without_operands | in_the_pass
    exact = {s.FLOOR_DIV, s.FLOOR_MOD, s.AND, s.OR, s.XOR, s.NOT, s.SHIFT_LEFT, s.SHIFT_RIGHT, s.EQ, s.NE, s.LT, s.LE}
    assert every - DERIVATIVES.keys() == without_operands | in_the_pass | exact | {reductions.ARGSORT}
