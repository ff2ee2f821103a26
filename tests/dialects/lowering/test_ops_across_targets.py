"""Each op compiled for symbolic shapes, against the reference backend with static ones. Needs no TensorFlow."""

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph, element
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.compare import assert_close


def attribute(value):
    return element(value) if isinstance(value, np.dtype) else tuple(value) if isinstance(value, list) else value


def outcome(op_type, operands, attrs, target):
    graph, feeds = Graph(), {}

    def tensor(operand):
        if isinstance(operand, list):
            return [tensor(item) for item in operand]
        if isinstance(operand, Fixed):
            return graph.const(operand.array, operand.array.dtype)
        name = f"x{len(feeds)}"
        array = feeds[name] = np.asarray(operand)
        return graph.placeholder(name, [None] * array.ndim if target == "cpu" else array.shape, array.dtype)

    renamed = {"squeeze_dims" if op_type == "Squeeze" else name: attribute(value) for name, value in attrs.items()}
    results = graph.op(op_type, *map(tensor, operands), **renamed)
    outputs = [result.name for result in (results if isinstance(results, list) else [results])]
    try:
        return gk.compile(graph.proto, inputs=list(feeds), outputs=outputs, target=target).run(feeds)
    except gk.errors.OpError as error:
        return type(error)


@pytest.mark.parametrize("op_type", sorted(DRAWS))
def test_op(op_type):
    for seed in range(1000, 1020):
        *operands, attrs = DRAWS[op_type](Dice(op_type, seed))
        if attrs.get("num") == 0:  # an Unpack with no results
            continue
        want, got = (outcome(op_type, operands, attrs, target) for target in ("reference", "cpu"))
        if isinstance(want, list) and isinstance(got, list):
            for ours, reference in zip(got, want, strict=True):
                assert_close(ours, reference)
            return
        assert got == want
    pytest.fail("no draw was valid")
