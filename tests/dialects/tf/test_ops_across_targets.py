"""Each op compiled for symbolic shapes, against the reference backend with static ones. Needs no TensorFlow."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.dialects.tf.signatures import signature_of
from support.graph_builder import Graph
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.compare import assert_close, comparison_for
from support.op_draws.graphs import add_draw


def outcome(op_type, operands, attrs, target):
    graph, feeds = Graph(), {}

    def tensor(operand):
        if isinstance(operand, Fixed):
            return graph.const(operand.array, operand.array.dtype)
        name = f"x{len(feeds)}"
        array = feeds[name] = np.asarray(operand)
        return graph.placeholder(name, [None] * array.ndim if target == "cpu" else array.shape, array.dtype)

    outputs = [result.name for result in add_draw(graph, op_type, operands, attrs, tensor)]
    try:
        return gk.compile(graph.proto, inputs=list(feeds), outputs=outputs, target=target).run(feeds)
    except gk.errors.OpError as error:
        return type(error)


@pytest.mark.parametrize("op_type", sorted(DRAWS))
@pytest.mark.sampled(5)
def test_op(op_type):
    for seed in range(1000, 1020):
        *operands, attrs = DRAWS[op_type](Dice(op_type, seed))
        if attrs.get("num") == 0:  # an Unpack with no results
            continue
        want, got = (outcome(op_type, operands, attrs, target) for target in ("reference", "cpu"))
        if isinstance(want, list) and isinstance(got, list):
            for ours, reference in zip(got, want, strict=True):
                comparison_for(op_type)(ours, reference)
            return
        assert got == want
    pytest.fail("no draw was valid")


CHANNELS_FIRST = [
    name for name in DRAWS if name.startswith(("Conv2", "Conv3", "Depth", "SpaceToD", "AvgPool", "MaxPool"))
]


@pytest.mark.parametrize("op_type", sorted(set(CHANNELS_FIRST) - {"MaxPoolWithArgmax"}))
def test_channels_first_is_the_transpose_of_channels_last(op_type):
    """Most of TensorFlow's CPU kernels take only channels last, so it cannot judge these."""
    *operands, attrs = DRAWS[op_type](Dice(op_type, 0))
    rank, names = 5 if "3D" in op_type else 4, [argument.name for argument in signature_of(op_type).inputs]
    order = [0, rank - 1, *range(1, rank - 1)]

    def moved(name, item):
        if name.startswith("filter") or isinstance(item, str | int):
            return item
        if isinstance(item, Fixed):
            return Fixed(item.array[order])
        return (
            item.transpose(order)
            if isinstance(item, np.ndarray)
            else np.reshape(item, (rank, -1))[order].ravel().tolist()
        )

    first = {name: moved(name, value) for name, value in attrs.items()} | {
        "data_format": "NCDHW" if rank == 5 else "NCHW"
    }
    (want,) = outcome(op_type, operands, attrs, "reference")
    (got,) = outcome(op_type, list(map(moved, names, operands)), first, "cpu")
    assert_close(got, want if "Filter" in op_type else want.transpose(order))
