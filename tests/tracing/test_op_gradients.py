"""The gradient of each op that TensorFlow differentiates, on seeded draws.

`GRAPHKILN_TEST_DRAWS=20` makes a long run.
"""

import inspect
import os

import numpy as np
import pytest

import graphkiln as gk
from support.op_draws import DRAWS, Dice, Fixed

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")

ROUNDS = int(os.environ.get("GRAPHKILN_TEST_DRAWS", "1"))
INEXACT = [np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")]
# Their vectors' signs are not defined, so test_against_tensorflow.py compares them squared.
UP_TO_SIGN = {"Svd", "SelfAdjointEigV2", "Qr"}
# TensorFlow's gradient is not the derivative. docs/gradients.md lists these.
NOT_AS_IN_TENSORFLOW = {"ImageProjectiveTransformV2", "ImageProjectiveTransformV3", "SparseSoftmax", "BlockLSTMV2"}
NOT_AS_IN_TENSORFLOW |= {"MatrixDiagV2", "MatrixDiagPartV2", "MatrixSetDiagV2", "FusedBatchNormGradV3"}
NOT_FOR_COMPLEX_NUMBERS = {
    "EuclideanNorm",
    "MatrixSolveLs",
    "MatrixSquareRoot",
    "SquaredDifference",
    "TridiagonalSolve",
}
# TensorFlow passes no gradient from the other results.
DIFFERENTIATED = {"FusedBatchNorm": [0], "SoftmaxCrossEntropyWithLogits": [0], "BlockLSTM": [1, 6], "Eig": [0]}


def has_gradient(op_type):
    from tensorflow.python.framework.ops import gradient_registry

    return op_type in gradient_registry.list() and gradient_registry.lookup(op_type) is not None


def call(raw_ops, op_type, operands, attrs, xs):
    """The inexact results, with `xs` in place of the inexact operands."""
    rest = iter(xs)

    def operand(item):
        if isinstance(item, list):
            return list(map(operand, item))
        return item.array if isinstance(item, Fixed) else next(rest) if np.asarray(item).dtype in INEXACT else item

    names = inspect.signature(getattr(tf.raw_ops, op_type)).parameters
    results = tf.nest.flatten(getattr(raw_ops, op_type)(**dict(zip(names, map(operand, operands))), **attrs))
    defined = [results[i] for i in DIFFERENTIATED.get(op_type.rstrip("V23"), range(len(results)))]
    return [y for y in defined if np.dtype(getattr(y.dtype, "as_numpy_dtype", y.dtype)) in INEXACT]


def compare(op_type, seed):
    """Whether TensorFlow gave gradients to compare with."""
    *operands, attrs = DRAWS[op_type](dice := Dice(op_type, seed))
    flat = [x for item in operands for x in (item if isinstance(item, list) else [item]) if not isinstance(x, Fixed)]
    arrays = [x for x in map(np.asarray, flat) if x.dtype in INEXACT]
    if (
        not arrays
        or not all(np.isfinite(x).all() and x.size for x in arrays)
        or any(np.asarray(x).itemsize == 2 for x in flat)
    ):
        return False
    if op_type in NOT_FOR_COMPLEX_NUMBERS and arrays[0].dtype.kind == "c":
        return False
    tf.random.set_seed(None)  # which has seeded ops start over
    try:
        with tf.GradientTape() as tape:
            tape.watch(xs := list(map(tf.constant, arrays)))
            ys = call(tf.raw_ops, op_type, operands, attrs, xs)
        seeds = [dice.tensor(y.shape, y.dtype.as_numpy_dtype) for y in ys]
        wanted = [
            g if g is None else tf.convert_to_tensor(g).numpy()
            for g in tape.gradient(ys, xs, list(map(tf.constant, seeds)))
        ]
    except (tf.errors.OpError, ValueError, TypeError, LookupError, NotImplementedError):
        return False
    if all(g is None for g in wanted) or not all(
        np.isfinite(y).all() for y in (*ys, *(g for g in wanted if g is not None))
    ):
        return False

    @gk.function(target="reference")
    def gradients(*xs):
        ys = call(gk.ops.raw, op_type, operands, attrs, xs)
        return gk.gradients(ys, [x for x, g in zip(xs, wanted) if g is not None], seeds, unconnected_gradients="zero")

    specs = [gk.TensorSpec([None] * x.ndim if seed % 2 else x.shape, x.dtype) for x in arrays]
    for found, gradient in zip(gradients.get_concrete_function(*specs)(*arrays), (g for g in wanted if g is not None)):
        np.testing.assert_allclose(found, gradient, rtol=2e-3, atol=1e-4 * np.abs(gradient).max(initial=1), strict=True)
    return True


@pytest.mark.parametrize(
    "op_type", [name for name in sorted(DRAWS.keys() - UP_TO_SIGN - NOT_AS_IN_TENSORFLOW) if has_gradient(name)]
)
def test_gradient(op_type):
    compared = 0
    for seed in range(40 * ROUNDS):
        try:
            compared += compare(op_type, seed)
        except BaseException as error:
            error.add_note(f"seed {seed}: {DRAWS[op_type](Dice(op_type, seed))!r:.700}")
            raise
        if compared == 2 * ROUNDS:
            break
    if not compared:
        pytest.skip("TensorFlow gives no gradient for these draws")
