"""A pickle names the modules of what it holds, so those of the first release cannot move."""

import pickle
import subprocess
import sys
from pathlib import Path

import graphkiln as gk

PICKLE = Path(__file__).parents[1] / "released" / "tracing-1.pickle"


def test_what_the_release_pickled_still_works():
    held = pickle.loads(PICKLE.read_bytes())
    assert held["function"]([[1, 2]], held["variable"]).tolist() == [[11]]
    assert held["variable"].name == "w"
    sparse, ragged = gk.SparseTensorSpec([2, None]), gk.RaggedTensorSpec([None, None])
    assert held["specs"] == [sparse, ragged, gk.OptionalSpec(gk.TensorSpec([2]))]
    assert held["optional"].get_value()["a"].tolist() == [1, 2]
    assert (held["recorded"] * 2).numpy().tolist() == [2, 4]
    assert "py_function" in held["names"] and held["names"] == {name: getattr(gk, name) for name in held["names"]}


def test_a_variable_has_its_operators_in_a_process_that_has_only_unpickled_it():
    code = "import pickle, sys; v = pickle.load(sys.stdin.buffer); v[0].assign([5]); print((1 - v * 2).tolist())"
    variable = pickle.dumps(gk.Variable([[3], [4]]))
    done = subprocess.run([sys.executable, "-c", code], input=variable, capture_output=True)
    assert done.stdout.strip() == b"[[-9], [-7]]", done.stderr
