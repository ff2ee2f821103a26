"""Integer arithmetic on an unknown extent wraps as it does on a tensor."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from support.engines import TARGETS

# Each runs on NumPy's integers, and on a traced extent.
FORMULAS = {
    "congruential": lambda n, m, cast: (n * 1103515245 + 12345) % 1000,
    "square": lambda n, m, cast: n * n // 7,
    "sign": lambda n, m, cast: n * m * 3 < 0,
    "past the top": lambda n, m, cast: (n + 2147483600) // 2,
    "widened afterwards": lambda n, m, cast: cast(n * m * 5, np.int64),
    "widened first": lambda n, m, cast: cast(n, np.int64) * cast(m, np.int64) * 5,
    "narrowed": lambda n, m, cast: cast(cast(n, np.int64) * 1_000_003, np.int32) // 3,
    "int8": lambda n, m, cast: cast(cast(n, np.int8) * 3, np.int32) // 2,
    "uint16": lambda n, m, cast: cast(cast(n - m, np.uint16), np.int32) // 2,
    "to float": lambda n, m, cast: cast(n * n * n * n * n, np.float32),
    "int64": lambda n, m, cast: (lambda k: k * k * k * k * k // 11)(cast(n, np.int64)),
    "absolute": lambda n, m, cast: abs(-n * 65536 * 32768) // 5,
}
SHAPES = [(0, 1), (3, 5), (102, 1), (50_001, 70_000)]


def compiled(function, *shapes, target="cpu"):
    concrete = gk.function(function).get_concrete_function(*(gk.TensorSpec(shape, np.float32) for shape in shapes))
    return gk.compile(concrete.as_graph_def(), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_values_wrap(target):
    def every_formula(x):
        return [formula(ops.shape(x)[0], ops.shape(x)[1], ops.cast) for formula in FORMULAS.values()]

    model = compiled(every_formula, [None, None, 0], target=target)
    for n, m in SHAPES:
        for got, (name, formula) in zip(model(np.zeros((n, m, 0), np.float32)), FORMULAS.items(), strict=True):
            (want,) = formula(np.int32([n]), np.int32([m]), np.ndarray.astype)
            assert (name, n, got.dtype, got) == (name, n, want.dtype, want)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("hashed", [lambda n: (n * 1103515245 + 12345) % 1000, lambda n: n * n * 3 % 1000])
def test_a_position_may_come_from_arithmetic_that_wraps(target, hashed):
    model = compiled(lambda x: x[hashed(ops.shape(x)[0]) :], [None], target=target)
    for n in (1002, 50_001):
        assert model(np.arange(n, dtype=np.float32))[0] == hashed(np.int32([n]))[0]


def test_a_product_of_extents_wraps():
    model = compiled(lambda x: ops.reduce_prod(ops.shape(x)[:2]) // 2, [None, None, 0])
    assert model(np.zeros((50_000, 70_000, 0), np.float32)) == (50_000 * 70_000 - 2**32) // 2


def test_sizes_stay_symbolic():
    def there_and_back(x):
        n, m = ops.shape(x)[0], ops.shape(x)[1]
        return ops.reshape(ops.reshape(x, [n * m * 2, 2]), [(2 * n + 1) // 2, m, 4]) + x

    model = compiled(there_and_back, [None, None, 4])
    assert not {"prim.read_dim", "prim.broadcast", "prim.reshape"} & set(model.ir("prim").split('"'))
    np.testing.assert_array_equal(model(np.ones((3, 5, 4), np.float32)), np.full((3, 5, 4), 2))


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_overflows_is_an_error(target):
    model = compiled(lambda x: ops.zeros([ops.shape(x)[0] * ops.shape(x)[0], 0]), [None], target=target)
    assert model(np.zeros(5, np.float32)).shape == (25, 0)
    with pytest.raises(gk.errors.InvalidArgumentError, match="the size 2500000000 does not fit in an int32"):
        model(np.zeros(50_000, np.float32))
