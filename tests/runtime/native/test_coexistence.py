"""Compiled code leaves the process fit for other numeric libraries."""

import importlib.util

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph
from support.scripts import run_script


def test_the_floating_point_mode_is_the_callers_after_an_error():
    g = Graph()
    g.op("GatherV2", g.const([1, 2]), g.placeholder("i", [], np.int32), g.const(0, np.int32))
    with pytest.raises(gk.errors.InvalidArgumentError):
        gk.compile(g.proto)(5)
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        pytest.param("tensorflow", "float(other.reduce_sum(X))", marks=pytest.mark.oracle),
        ("torch", "float(other.from_numpy(X).sum())"),
        ("numba", "float(other.njit(lambda x: x.sum())(X))"),
    ],
)
def test_beside_another_library(name, use, order):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    steps = [f"import {name} as other; print({use})", "print(gk.compile(artifacts.dense())(X)[:, 0].sum() / 5)"][
        ::order
    ]
    first = f"import {name}\n" if order == 1 else ""
    assert run_script("\n".join(steps * 2), first=first) == ["60000.0"] * 4
