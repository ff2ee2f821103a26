"""Compares graphkiln with Keras 2 (`tf_keras`) and Keras 3 on a model that a function builds with any of the three."""

import importlib
import warnings

import numpy as np
import pytest

import graphkiln as gk

FORMS = ("keras", "h5", "json")


def real_keras(generation):
    pytest.importorskip("tensorflow")
    return pytest.importorskip({2: "tf_keras", 3: "keras"}[generation])


def randomise(model, rng):
    """Every float weight, since the usual zeros and ones would hide a mix-up."""
    for weight in model.weights:
        if "float" in str(weight.dtype):
            name, shape = getattr(weight, "path", None) or weight.name, tuple(weight.shape)
            is_positive = "variance" in name or "stddev" in name
            weight.assign(rng.uniform(0.5, 1.5, shape) if is_positive else rng.normal(0, 0.4, shape))
    return model


def saved(model, form, folder):
    """The path to give to graphkiln."""
    path = folder / f"model.{form}"
    with warnings.catch_warnings(action="ignore"):
        if form == "json":
            path.write_text(model.to_json())
            model.save_weights(str(folder / "model.weights.h5"))
        else:
            model.save(str(path))
    return path


def results_of(model, feeds):
    """Keras's, as a flat list of arrays."""
    tf = importlib.import_module("tensorflow")
    tensors = [tf.constant(x) for x in feeds]
    results = model(tensors[0] if len(tensors) == 1 else tensors, training=False)
    return [np.asarray(y) for y in tf.nest.flatten(results)]


def assert_same(found, expected, rtol=1e-4, atol=1e-5):
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
    for got, wanted in zip(found, expected):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_reads(model, feeds, form, folder, target="cpu", **tolerance):
    """`gk.compile` of the real model's file gives its results."""
    expected, path = results_of(model, feeds), saved(model, form, folder)
    compiled = gk.compile(path, target=target)
    assert_same(compiled.run(dict(zip((spec.name for spec in compiled.inputs), feeds))), expected, **tolerance)
    return path, expected


def assert_keras3_reads_ours(path, feeds, expected, folder, **tolerance):
    """Keras 3 loads what `gk.keras` saves of the model in `path`, and gives the same results."""
    gk.keras.models.load_model(path).save(folder / "ours.keras")
    assert_same(results_of(real_keras(3).models.load_model(folder / "ours.keras"), feeds), expected, **tolerance)
