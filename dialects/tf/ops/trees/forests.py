"""TensorFlow Decision Forests. Their features become integers, so that they take the same walk as boosted trees."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.numerics import highest
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.host_calls import vector_type
from graphkiln.dialects.tf.ops.networks.activations import softmax
from graphkiln.dialects.tf.ops.trees.walking import FOREST_TYPES, arrays_of, sum_of_leaves
from graphkiln.dialects.tf.trees import Forest, Link
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import F32, I32, STRING, TensorType

_GREATEST_EXPONENT = 19


@lowers("SimpleMLLoadModelFromPathWithHandle")
def load(b: TfBuilder, handle: Value, path: Value, *, file_prefix: str) -> None:
    b.host("trees.load_forest", [handle, as_scalar(b, path)], [], prefix=file_prefix)


def _in_order(b: TfBuilder, x: Value) -> list[Value]:
    """Integers that compare as these floats do: once with NaN below all others, and once with it above."""
    bits, top = b.emit(scalars.BITCAST, x, dtype=I32), int(highest(I32))
    keys = b.select(b.lt(bits, 0), b.neg(b.and_(bits, top)), bits)
    return [b.select(b.ne(x, x), missing, keys) for missing in (-top, top)]


@lowers("SimpleMLInferenceOpWithHandle")
def predict(
    b: TfBuilder, numerical: Value, boolean: Value, categorical: Value, *rest: Value, dense_output_dim: int
) -> list[Value]:
    given = [b.require_rank(x, 2, what="features") for x in (numerical, boolean, categorical)]
    rows = next((x.shape[0] for x in given if x.shape[1] != 0), 0)  # a kind that the model lacks has shape [0, 0]
    numerical, boolean, categorical = (
        b.full((rows, 0), 0, x.dtype) if x.shape[1] == 0 else b.require_shape(x, (rows, DYNAMIC)) for x in given
    )
    scalar_types = [TensorType((), dtype) for dtype in (F32, I32)]
    types = [*FOREST_TYPES, vector_type(I32), vector_type(F32), *scalar_types, vector_type(STRING)]
    *forest, categories, bias, divisor, link, labels = arrays_of(b, rest[-1], types)
    categories = b.require_shape(categories, categorical.shape[1:], "the model has other categorical features")
    known = b.select(b.and_(b.le(0, categorical), b.lt(categorical, categories)), categorical, 0)
    codes = b.select(b.eq(categorical, -1), categories, known)  # a missing value comes after the last category
    sums = sum_of_leaves(b, Forest(*forest), [*_in_order(b, numerical), *_in_order(b, boolean), codes])
    labels = b.require_shape(labels, (dense_output_dim,), "dense_output_dim is not the model's ", labels.shape[0])
    scores = b.add(b.div(sums, divisor), b.require_shape(bias, sums.shape[1:]))
    scores = b.pad(scores, (0, 0), (rows, dense_output_dim))
    positive = b.apply(scalars.SIGMOID, b.slice_axis(scores, 1, 0, 1))
    linked = {
        Link.EXP: b.exp(b.clamp(scores, -_GREATEST_EXPONENT, _GREATEST_EXPONENT)),
        Link.SIGMOID: b.select(b.eq(b.iota(scores.shape, 1), 0), b.sub(1, positive), positive),
        Link.SOFTMAX: softmax(b, scores),
    }
    for kind, predictions in linked.items():
        scores = b.select(b.eq(link, int(kind)), predictions, scores)
    return [scores, labels]
