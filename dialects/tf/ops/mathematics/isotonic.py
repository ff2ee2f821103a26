"""Isotonic regression."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import fixed_point, flattened
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir.core import Value
from graphkiln.ir.types import F64, I32, I64, DType


@lowers("IsotonicRegression")
def isotonic_regression(b: TfBuilder, x: Value, *, output_dtype: DType) -> list[Value]:
    """The nearest rows that never rise. Each round pools all the runs whose mean is above that of the one before."""
    last = b.require_rank(x, at_least=1).rank - 1
    values, starts_row = b.cast(flattened(b, x), F64), flattened(b, b.eq(b.iota(x.shape, last), 0))
    ones = b.full(values.shape, 1, F64)

    def means(starts: Value) -> Value:
        runs = b.sub(b.scan(b.cast(starts, I64), 0), 1)
        return b.gather(b.div(*(b.scatter(b.full(runs.shape, 0, F64), runs, v, "add") for v in (values, ones))), runs)

    def pool(starts: Value) -> Value:
        fit = means(starts)
        return b.or_(starts_row, b.and_(starts, b.not_(b.gt(fit, b.pad(fit, (1,), fit.shape)))))

    starts = fixed_point(b, b.ne(ones, 0), pool)
    numbers = b.sub(b.scan(b.cast(b.reshape(starts, x.shape), I32), last), 1)
    return [b.cast(b.reshape(means(starts), x.shape), output_dtype), numbers]
