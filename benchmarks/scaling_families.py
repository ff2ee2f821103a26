"""The graphs of `scaling.py`. A family takes a size, and gives a function and the arrays to call it with.

Where the graph grows, its tensors are small, so that 10x does not also mean leaving the processor's caches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import graphkiln as gk
from graphkiln import ops

Job = tuple[Callable[..., Any], list[Any]]
Family = Callable[[int], Job]

FAMILIES: dict[str, tuple[Family, int]] = {}
"""Each with its size at 1x."""

_rng = np.random.default_rng(0)


def family(size: int) -> Callable[[Family], Family]:
    def add(build: Family) -> Family:
        FAMILIES[build.__name__] = build, size
        return build

    return add


def values(*shape: int) -> Any:
    return _rng.random(shape, np.float32) - 0.5


def several(count: int, *shape: int) -> list[Any]:
    return [values(*shape) for _ in range(count)]


def chained(count: int, step: Callable[[Any, int], Any]) -> Callable[[Any], Any]:
    return lambda x: functools.reduce(step, range(count), x)


# Wide graphs. The first extent of every input is a symbol of its own.


@family(300)
def joined_columns(n: int) -> Job:
    weights = values(n, 4)
    return lambda *xs: ops.concat([(x - i / n) * 0.5 for i, x in enumerate(xs)], 1) @ weights, several(n, 64, 1)


@family(300)
def joined_rows(n: int) -> Job:
    return lambda *xs: ops.tanh(ops.concat(xs, 0)), several(n, 8, 8)


@family(300)
def stack_and_unstack(n: int) -> Job:
    return lambda *xs: ops.unstack(ops.tanh(ops.stack(xs, 1)), axis=1), several(n, 8, 8)


@family(300)
def sum_of_inputs(n: int) -> Job:
    return lambda *xs: ops.add_n(xs), several(n, 8, 8)


@family(300)
def many_outputs(n: int) -> Job:
    return lambda x: [ops.tanh(x * (i / n)) for i in range(n)], [values(8, 8)]


@family(200)
def fed_split(n: int) -> Job:
    return lambda x, sizes: ops.split(x, sizes, num=n), [values(8 * n, 8), np.full(n, 8, np.int32)]


@family(50)
def sparse_features(n: int) -> Job:
    tables = [values(100 + i, 8) for i in range(n)]

    def embedded(table: Any, ids: Any) -> Any:
        places = ops.where(ids >= 0)
        rows = ops.gather(table, ops.gather_nd(ids, places))
        return ops.unsorted_segment_sum(rows, places[:, 0], ops.shape(ids)[0])

    return lambda *ids: ops.concat(list(map(embedded, tables, ids)), 1), [*_rng.integers(-9, 99, (n, 8, 3))]


# Deep graphs.


@family(300)
def dense_layers(n: int) -> Job:
    weights = several(n, 16, 16)
    return chained(n, lambda x, i: ops.tanh(x @ weights[i] + weights[i][0])), [values(64, 16)]


@family(1000)
def elementwise_chain(n: int) -> Job:
    return chained(n, lambda x, i: ops.tanh(x + i / n)), [values(64, 16)]


@family(100)
def layer_gradients(n: int) -> Job:
    weights = several(n, 16, 16)
    return lambda x: gk.gradients(chained(n, lambda y, i: ops.tanh(y @ weights[i]))(x), x), [values(8, 16)]


# Many symbols, and extents that are built from each other.


@family(200)
def broadcast_chain(n: int) -> Job:
    return lambda *xs: sum(xs), several(n, 8, 8)


@family(100)
def slices_and_pads(n: int) -> Job:
    return chained(n, lambda x, i: ops.tanh(ops.pad(x[i % 3 :: 2], [[15, 16]]))), [values(64)]


@family(100)
def strided_convolutions(n: int) -> Job:
    weights = values(3, 3, 8, 8)

    def layer(x: Any, i: int) -> Any:
        return ops.tanh(ops.nn.conv2d(ops.pad(x, [[0, 0], [4, 4], [4, 4], [0, 0]]), weights, 2, "VALID"))

    return lambda x: chained(n, layer)(ops.transpose(x, [1, 0, 2, 3])), [values(7, 4, 7, 8)]


@family(10)
def suppression_by_class(n: int) -> Job:
    def best_of(boxes: Any, scores: Any) -> Any:
        rows = ops.where(scores > 0)[:, 0]
        scores, most = ops.gather(scores, rows), ops.minimum(10, ops.size(rows))
        picked = ops.image.non_max_suppression(ops.gather(boxes, rows), scores, most)
        return ops.gather(scores, ops.pad(picked, [[0, most - ops.size(picked)]]))

    def detect(boxes: Any, *scores: Any) -> Any:
        joined = ops.concat([best_of(boxes, row) for row in scores], 0)
        return ops.top_k(joined, ops.size(joined))[0]

    return detect, [values(500, 4), *several(n, 500)]


# Control flow.


@family(200)
def many_branches(n: int) -> Job:
    def choose(x: Any, index: Any) -> Any:
        return ops.switch_case(index, [functools.partial(lambda i: ops.tanh(x * (i / n)), i) for i in range(n)])

    return choose, [values(64, 8), np.int32(n // 2)]


@family(40)
def nested_control_flow(n: int) -> Job:
    def twice(step: Callable[[Any], Any], x: Any) -> Any:
        return ops.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, step(y)), (0, x))[1]

    def branch(x: Any) -> Any:
        return ops.cond(ops.reduce_sum(x) > 0, lambda: twice(ops.tanh, x - 1), lambda: x + 1)

    return chained(n, lambda x, _: twice(branch, x)), [values(64, 8)]


@family(6)
def deep_control_flow(n: int) -> Job:
    def nest(depth: int, x: Any) -> Any:
        if not depth:
            return x
        for _ in range(30):
            x = ops.tanh(x - ops.reduce_mean(x))
        if depth % 12 != 1:
            return ops.cond(ops.reduce_max(x) < 2, lambda: nest(depth - 1, x), lambda: x)
        return ops.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, nest(depth - 1, y)), (0, x))[1]

    return functools.partial(nest, n), [values(64, 8)]


@family(200)
def carried_values(n: int) -> Job:
    def step(i: Any, *xs: Any) -> Any:
        return (i + 1, *map(ops.tanh, xs))

    return lambda *xs: ops.while_loop(lambda i, *_: i < 3, step, (0, *xs)), several(n, 8, 8)


@family(20_000)
def carried_through_cond(n: int) -> Job:
    def step(i: Any, x: Any) -> Any:
        return i + 1, ops.cond(ops.equal(i, 3), lambda: x + 1, lambda: x)

    return lambda x: ops.while_loop(lambda i, _: i < ops.shape(x)[0], step, (0, x)), [values(n, 8)]


# Lists.


@family(300)
def unrolled_writes(n: int) -> Job:
    def write(x: Any) -> Any:
        return chained(n, lambda items, i: items.write(i, x * (i / n)))(ops.TensorArray(np.float32, n)).stack()

    return write, [values(16, 8)]


@family(5000)
def writes_under_cond(n: int) -> Job:
    def keep_even_rows(x: Any) -> Any:
        def step(i: Any, kept: Any) -> Any:
            return i + 1, ops.cond(ops.equal(i % 2, 0), lambda: kept.write(kept.size(), x[i]), lambda: kept)

        empty = ops.TensorArray(np.float32, 0, dynamic_size=True)
        return ops.while_loop(lambda i, _: i < ops.shape(x)[0], step, (0, empty))[1].stack()

    return keep_even_rows, [values(n, 8)]


@family(2000)
def scan_gradient(n: int) -> Job:
    return lambda x: gk.gradients(ops.scan(lambda total, row: ops.tanh(total * 0.5 + row), x), x), [values(n, 8)]


@family(1000)
def map_to_strings(n: int) -> Job:
    return lambda x: ops.map_fn(ops.as_string, x, fn_output_signature=ops.string), [values(n)]


# Variables.


@family(200)
def many_variables(n: int) -> Job:
    variables = [gk.Variable(values(8, 8)) for _ in range(n)]

    def update(x: Any) -> None:
        for variable in variables:
            variable.assign_sub(0.01 * (variable - x))

    return update, [values(8, 8)]


@family(50_000)
def embedding_updates(n: int) -> Job:
    table = gk.Variable(values(n, 64))

    def update(rows: Any) -> None:
        table.scatter_nd_sub(rows[:, None], 0.01 * table.sparse_read(rows))

    return update, [np.arange(32)]
