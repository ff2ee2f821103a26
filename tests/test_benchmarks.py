"""The benchmarks judge results rightly. Nothing here depends on a time, or needs a peer."""

import importlib
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.graph_builder import Graph

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def run(name, *arguments):
    return subprocess.run([sys.executable, BENCHMARKS / name, *arguments], capture_output=True, text=True)


def write_case(folder, recorded_scale=1.0, task="classification"):
    """A product with the identity. The last held-out input has two classes that tie in bfloat16."""
    graph = Graph()
    graph.op("Identity", graph.op("MatMul", graph.placeholder("x", (1, 3)), graph.const(np.eye(3))), name="y")
    (folder / "model.pb").write_bytes(graph.proto.SerializeToString())
    x = np.float32([[1, 2, 4]])
    np.savez(folder / "data.npz", in_0=x, out_0=recorded_scale * x)
    np.savez(folder / "calibration.npz", in_0=np.float32([[[3, 1, 2]], [[1, 5, 2]]]))
    np.savez(folder / "held_out.npz", in_0=np.float32([[[9, 1, 2]], [[1, 9, 2]], [[1, 2, 9]], [[1, 1.001, 0]]]))
    facts = {"model": "model.pb", "inputs": ["x:0"], "outputs": ["y:0"], "rtol": 1e-3, "atol": 0, "task": task}
    (folder / "case.json").write_text(json.dumps(facts))
    return folder


def test_accuracy_counts_the_held_out_inputs_whose_class_changes(tmp_path):
    ran = run("accuracy.py", write_case(tmp_path), "--amp", "bfloat16", "--rounds", "1")
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines()[-1].endswith("| top class kept on 3 of 4 (75.0%) |")


def test_accuracy_refuses_a_wrong_float32_model(tmp_path):
    ran = run("accuracy.py", write_case(tmp_path, recorded_scale=1.1), "--amp", "bfloat16")
    assert ran.returncode == 1
    assert "disagrees with TensorFlow" in ran.stderr


def test_a_nan_never_counts_as_agreement(script):
    accuracy, expected, nan = script("accuracy"), [np.float32([[1, 0]])], [np.float32([[np.nan, 0]])]
    assert accuracy.changed_class(nan, expected) == 1
    errors = [accuracy.cosine_distance(found, expected) for found in ([np.float32([[3, 4]])], expected, nan)]
    assert accuracy.cosines(errors[:2]) == "cosine at least 0.60000, mean 0.80000, on 2"
    assert "at least nan" in accuracy.cosines(errors)


@pytest.mark.parametrize(
    ("result", "deviation"),
    [([[1, 2, 4]], 0), ([[1.5, 3, 6]], 0.5), ([1, 2, 4], math.inf), ([[1, 2, np.nan]], math.inf)],
)
def test_the_deviation_of_a_result(script, tmp_path, result, deviation):
    assert script("engines").Case(write_case(tmp_path)).deviation([np.float32(result)]) == pytest.approx(deviation)


def test_samples_are_real_inputs_or_else_shuffles(script, tmp_path):
    case = script("engines").Case(write_case(tmp_path))
    assert [feeds["x:0"].tolist() for feeds in case.samples()] == [[[3, 1, 2]], [[1, 5, 2]]]
    (tmp_path / "calibration.npz").unlink()
    shuffles = {tuple(feeds["x:0"][0]) for feeds in case.samples()}
    assert len(shuffles) > 1
    assert {tuple(sorted(values)) for values in shuffles} == {(1, 2, 4)}


@pytest.mark.parametrize(("tolerance", "status"), [("0.03", 0), ("0.01", 1)])
def test_a_fast_race_holds_entrants_to_its_tolerance(tmp_path, tolerance, status):
    options = ["--precision", "fast", "--tolerance", tolerance, "--engines", "graphkiln:bfloat16", "--rounds", "1"]
    ran = run("race.py", write_case(tmp_path, recorded_scale=1.02), *options, "--seconds", "0.01")
    assert "error 0.02" in ran.stdout
    assert (ran.returncode, "WRONG" in ran.stdout) == (status, bool(status))


def test_other_modes_of_graphkiln_are_rivals_only_without_peers(script):
    speedup = script("race").speedup
    ours = {"graphkiln": {"ms": 2, "right": True}, "graphkiln:f32": {"ms": 3, "right": True}}
    wrong = {"ort:static": {"ms": 1, "right": False}}
    assert speedup(ours, "graphkiln") == (1.5, "graphkiln:f32")
    assert speedup(ours | wrong, "graphkiln") is None
    assert speedup(ours | wrong | {"ort": {"ms": 8, "right": True}}, "graphkiln") == (4, "ort")
