"""`graphkiln verify`."""

import shlex

import numpy as np
import pytest
from click.testing import CliRunner

from graphkiln.dialects.prim import scalars
from graphkiln.ir.types import F32
from graphkiln.tools.cli import main
from support.graph_builder import Graph, shape_attr

ORACLES = ["reference", pytest.param("tensorflow", marks=pytest.mark.oracle)]
X = np.float32([[1, 2], [3, 4]])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verify(arguments, status=0):
    if "tensorflow" in arguments:
        pytest.importorskip("tensorflow")
    result = CliRunner().invoke(main, ["verify", "m.pb", *shlex.split(arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def save_chain(middle):
    """Twenty negations, `middle(graph, x)` inside a function, and twenty more."""
    g = Graph()
    x = g.placeholder("x", [None, 2])
    for _ in range(20):
        x = g.op("Neg", x)
    x = g.op("StatefulPartitionedCall", [x], f=g.function("f", [F32], middle), Tout=(F32,), name="call")
    for _ in range(20):
        x = g.op("Neg", x)
    g.op("AddV2", x, g.op("PlaceholderWithDefault", g.const(0), shape=shape_attr([]), name="offset"), name="y")
    with open("m.pb", "wb") as file:
        file.write(g.proto.SerializeToString())


def sine(g, x):
    return g.op("Sin", x, name="wave")


def noisy(g, x):
    return g.op("AddV2", x, g.op("RandomUniform", g.const([3, 2], np.int32), dtype=F32, name="noise"))


@pytest.mark.parametrize("oracle", ORACLES)
def test_agreement(oracle):
    save_chain(sine)
    assert verify(f"--against {oracle} --constant offset=2") == f"against {oracle}\ny:0  agrees\n"


@pytest.mark.parametrize("oracle", ORACLES)
def test_unseeded_noise_is_traced_to_its_node(oracle):
    save_chain(noisy)
    assert f"first divergence from {oracle}: node 'call/noise' (RandomUniform)" in verify(f"--against {oracle}", 1)


def test_a_wrong_op_is_named(monkeypatch):
    save_chain(sine)
    monkeypatch.setattr(scalars.SIN, "evaluate", np.cos)  # a fault in one of the two engines
    assert "node 'call/wave' (Sin), output 0: 2 of 2 differ" in verify("--against reference", 1)


def test_recorded_results():
    save_chain(sine)
    np.savez("case.npz", in_0=X, out_0=np.sin(X))
    np.savez("named.npz", y=np.sin(X))
    np.savez("stale.npz", in_0=X, out_0=np.sin(X) + np.float32([[0, 0], [0.01, 0]]))
    assert "agrees" in verify("--recorded case.npz --against reference")
    assert "agrees" in verify("--recorded named.npz --input x=[[1,2],[3,4]] --against reference")
    report = verify("--recorded stale.npz --against reference", 1)
    assert "1 of 4 differ; at [1,0]" in report
    assert "no node diverges from reference" in report
    assert "agrees" in verify("--recorded stale.npz --against reference --atol 0.02")


def test_bad_usage():
    save_chain(sine)
    np.savez("other.npz", z=X)
    assert "other.npz has no 'y:0' or 'out_0'; it has z" in verify("--recorded other.npz", 1)
    assert "cannot be checked against itself" in verify("--against reference --target reference", 2)
