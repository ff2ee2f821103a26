"""Runs a program on TensorFlow's session and on ours, and compares what they give."""

import numpy as np
import pytest

import graphkiln as gk


def tensorflow_session():
    tf = pytest.importorskip("tensorflow").compat.v1
    config = tf.ConfigProto(inter_op_parallelism_threads=8, device_count={"CPU": 2})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return tf.Session(config=config)


def outcome(session, fetches, feeds=None):
    """The values, or the name of the error's class."""
    try:
        return session.run(fetches, feeds)
    except pytest.importorskip("tensorflow").errors.OpError as error:
        return type(error).__name__


def assert_same(found, expected):
    tf = pytest.importorskip("tensorflow")
    found, expected = tf.nest.flatten(found), tf.nest.flatten(expected)
    np.testing.assert_equal(
        *([x for x in side if isinstance(x, str)] for side in (found, expected)), f"{found} {expected}"
    )
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = (np.asarray(x, object if isinstance(x, bytes) else None) for x in (ours, theirs))
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_like_tensorflow(scenario, targets=("cpu",), **options):
    """`scenario(session)` runs on the default graph. Gives what TensorFlow gave."""
    with tensorflow_session() as session:
        expected = scenario(session)
    for target in targets:
        with gk.Session(target=target, **options) as session:
            assert_same(scenario(session), expected)
    return expected
