import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from support.graph_builder import Graph

X = np.array([0.5, -1.0, 2.0], np.float32)


def test_a_py_function_runs_once_a_call_and_is_differentiable_along_the_way_that_it_took():
    calls = []

    def body(x, scale):
        calls.append(x.numpy().tolist())
        return ops.sin(x) * scale if x[0] > 0 else x**3 * np.float32(len(calls))

    @gk.function
    def f(x):
        y = ops.reduce_sum(gk.py_function(body, [x * 2, 3.0], np.float32))
        (dx,) = gk.gradients(y, x)
        return y, dx, gk.gradients(dx, x)[0]

    for found, wanted in zip(
        (*f(X), *f(-X)),
        (3 * np.sin(2 * X).sum(), 6 * np.cos(2 * X), -12 * np.sin(2 * X), -16 * (X**3).sum(), 48 * X**2, -96 * X),
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-5)
    assert calls == [(2 * X).tolist(), (-2 * X).tolist()]


def test_what_a_py_function_computes_with_numpy_has_no_derivative():
    with pytest.raises(gk.errors.UnimplementedError, match=f"(?s){__file__}.*compute it with gk.ops"):
        gk.value_and_grad(lambda x: gk.py_function(np.sin, [x], np.float32))(X)
    constant = gk.value_and_grad(lambda x: gk.py_function(lambda x: x if x[0] < 0 else X, [x], np.float32))
    assert constant(X)[1].tolist() == [0, 0, 0]


def test_a_py_function_in_a_loop_and_as_a_decorator():
    squared = gk.py_function(Tout=gk.TensorSpec([3]))(gk.function(lambda x: x * x))
    unranked = gk.py_function(Tout=np.float32)(ops.sin)
    looped = gk.value_and_grad(
        lambda x: ops.while_loop(lambda i, _: i < 1, lambda i, a: (i + 1, unranked(a) * a), (0, x))[1]
    )
    np.testing.assert_allclose(looped(X)[1], np.cos(X) * X + np.sin(X), rtol=1e-6)
    y, dx = gk.value_and_grad(
        lambda x: ops.while_loop(lambda i, _: i < 2, lambda i, a: (i + 1, squared(a)), (0, x))[1]
    )(X)
    assert (y.tolist(), dx.tolist(), squared(X).tolist()) == ((X**4).tolist(), (4 * X**3).tolist(), (X**2).tolist())


@pytest.mark.parametrize("wrap", [gk.function, lambda f: f])
def test_results_and_errors_are_tensorflows(wrap):
    found = wrap(
        lambda x: gk.py_function(lambda x, text: (np.sum(x), text.numpy() + b"!"), [x, "a"], [np.float64, "string"])
    )(X)
    assert (found[0].dtype, found[0], found[1]) == (np.float64, 1.5, b"a!")
    assert wrap(lambda x: gk.py_function(lambda x: None, [x], []))(X) == []
    v = gk.Variable(1.0)
    with pytest.raises(gk.errors.UnknownError, match="Attempting to return a variable"):
        wrap(lambda: gk.py_function(lambda: v, [], np.float32))()
    with pytest.raises(gk.errors.InvalidArgumentError, match="ValueError"):
        wrap(lambda: gk.py_function(lambda: int("x"), [], np.int32))()
    with pytest.raises(gk.errors.InvalidArgumentError, match="is double, but expects float"):
        wrap(lambda: gk.numpy_function(lambda: 1.0, [], np.float32))()


@pytest.mark.parametrize("wrap", [gk.function, lambda f: f])
def test_concurrent_calls_of_a_batch_function_run_as_one(wrap):
    scale, sizes = gk.Variable(2.0), []

    @gk.batch_function(1, 6, 60_000_000)
    def scaled(x):
        gk.numpy_function(sizes.append, [ops.shape(x)[0]], [])
        return {"y": x * scale}

    call, barrier = wrap(lambda x: scaled(x)["y"] + 1), threading.Barrier(3)

    def work(rows):
        barrier.wait()
        return call(np.full((rows, 2), rows, np.float32)).tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, (1, 2, 3))) == [[[2 * rows + 1] * 2] * rows for rows in (1, 2, 3)]
    assert sizes == [6]


def test_a_batch_is_padded_and_bad_options_are_refused():
    padded = gk.batch_function(1, 8, 100, [4, 8])(lambda x: x + ops.cast(ops.shape(x)[0], np.float32))
    assert padded(X).tolist() == (X + 4).tolist()
    with pytest.raises(ValueError, match="must be tensors with rows"):
        padded(3)
    with pytest.raises(ValueError, match="monotonically increasing"):
        gk.batch_function(1, 8, 100, [4, 2])


def test_a_model_with_state_keeps_it_when_a_traced_function_calls_it():
    g = Graph()
    g.op("PyFunc", [g.placeholder("x", [3])], token="count", Tout=(g.const(0.0).dtype,), name="y")
    calls = []
    model = gk.compile(g.proto, outputs=["y"], py_funcs={"count": lambda x: calls.append(1) or x * len(calls)})
    f = gk.function(lambda x: model(x) + model(x=x))
    assert f(X).tolist() == (3 * X).tolist() and model(X).tolist() == (3 * X).tolist()
    with pytest.raises(TypeError, match="the model's input 'x:0' must have shape"):
        f(X[:2])
