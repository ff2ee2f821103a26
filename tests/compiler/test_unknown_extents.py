"""One compilation serves every extent."""

import numpy as np
import pytest

import graphkiln as gk
from support.engines import TARGETS
from support.graph_builder import Graph


@pytest.mark.parametrize("target", TARGETS)
def test_two_unknown_lengths_broadcast_or_clash(target):
    graph = Graph()
    graph.op("AddV2", graph.placeholder("x", [None]), graph.placeholder("y", [None]), name="sum")
    model = gk.compile(graph.proto, inputs=["x", "y"], outputs=["sum"], target=target)
    for left, right in [(1, 40), (40, 1), (40, 40), (1, 1), (0, 1)]:
        x, y = np.arange(left, dtype=np.float32) + 5, np.arange(right, dtype=np.float32) * 100 + 1
        np.testing.assert_array_equal(model(x, y), x + y, strict=True)
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"'sum'.*\[2\] vs. \[3\]"):
        model([1, 2], [1, 2, 3])
