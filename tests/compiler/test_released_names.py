"""A pickle names a class or a function by its private module, so those of public names cannot move."""

import pickle
from pathlib import Path

import graphkiln as gk


def test_each_public_name_is_where_the_release_pickled_it():
    held = pickle.loads((Path(__file__).parents[1] / "released" / "names-1.pickle").read_bytes())
    assert {"Session", "Model", "function", "OpError"} <= held.keys()
    assert held == {name: getattr(gk if name in gk.__all__ else gk.errors, name) for name in held}
