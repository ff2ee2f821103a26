from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from graphkiln.ir.types import F32
from support.graph_builder import Graph
from support.traced_programs import PROGRAMS

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.array([0.5, -1.0, 2.0])
LOOPS = ["nested loops", "growing", "until small", "cond", "switch", "scan", "fold"]


def in_double(name):
    function, arrays = PROGRAMS[name]
    first, *rest = (x.astype(np.float64) if x.dtype == np.float32 else x for x in arrays)
    return (lambda x: ops.reduce_sum(ops.sin(function(ops, x, *map(ops.constant, rest))))), first


def grad(f):
    return lambda x: gk.value_and_grad(f)(x)[1]


def assert_is_the_slope(f, x, target="reference", spec=None):
    both = gk.function(gk.value_and_grad(f), spec and [spec], target=target)
    direction = np.random.default_rng(0).normal(size=x.shape)
    difference = (both(x + 1e-6 * direction)[0].sum() - both(x - 1e-6 * direction)[0].sum()) / 2e-6
    assert np.vdot(both(x)[1], direction) == pytest.approx(difference, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("name", LOOPS)
def test_control_flow_to_the_third_order(name):
    f, x = in_double(name)
    for _ in range(3):
        assert_is_the_slope(f, x)
        f = lambda x, f=f: ops.reduce_sum(ops.sin(grad(f)(x)))  # noqa: E731


@pytest.mark.parametrize("name", ["nested loops", "growing", "scan", "pools", "broadcasting", "gather in batches"])
def test_compiled_gradients_with_unknown_extents(name):
    f, x = in_double(name)
    assert_is_the_slope(f, x, "cpu", gk.TensorSpec([None, *x.shape[1:]], x.dtype))


@pytest.mark.parametrize("name", [*LOOPS, "softmax", "pools", "separable", "stft", "masks", "sorting", "scatters"])
def test_maps_and_gradients_compose_in_both_orders(name):
    f, x = in_double(name)
    rows = x * np.array([1, -0.7, 1.3]).reshape(-1, *[1] * x.ndim)
    one = gk.function(gk.value_and_grad(f), target="reference")

    @gk.function(target="reference")
    def both_ways(rows):
        return gk.vectorized_map(gk.value_and_grad(f), rows), gk.value_and_grad(
            lambda rows: gk.vectorized_map(f, rows)
        )(rows)

    for found in both_ways(rows):
        for part, wanted in zip(found, zip(*map(one, rows))):
            np.testing.assert_allclose(part, wanted, rtol=1e-9, atol=1e-12)


def test_per_example_gradients_and_jacobians_run_no_loop():
    numbers = np.random.default_rng(0)
    w, xs = gk.Variable(numbers.normal(size=(3, 2))), numbers.normal(size=(5, 3))

    @gk.function
    def f(xs):
        per_example = gk.vectorized_map(lambda x: gk.gradients(ops.tanh(x[None] @ w), w)[0], xs)
        y = ops.tanh(ops.linalg.matvec(xs, x := ops.constant(X)))
        return per_example, gk.vectorized_map(lambda i: gk.gradients(y[i], x)[0], ops.range(5))

    per_example, jacobian = f(xs)
    np.testing.assert_allclose(per_example, xs[:, :, None] / np.cosh(xs @ w.numpy())[:, None] ** 2)
    np.testing.assert_allclose(jacobian, xs / np.cosh(xs @ X)[:, None] ** 2)
    assert "prim.while" not in f.get_concrete_function(xs).ir("prim")


def test_maps_nest_broadcast_and_draw_apart():
    table = gk.vectorized_map(
        lambda pair: {"y": gk.vectorized_map(lambda b: pair[0] * b + pair[1], X)}, (X, np.ones(1))
    )
    np.testing.assert_allclose(table["y"], np.outer(X, X) + 1)
    any_rows = gk.function(lambda *xs: gk.vectorized_map(sum, xs), [gk.TensorSpec([None])] * 2)
    assert any_rows([1, 2], [10]).tolist() == any_rows([10, 10], [1, 2]).tolist() == [11, 12]
    assert len(set(gk.vectorized_map(lambda x: ops.random.uniform([]), X).tolist())) == 3
    total = gk.Variable(0.0, dtype=np.float64)
    assert gk.vectorized_map(lambda x: total.assign_add(x), X).tolist() == np.cumsum(X).tolist()


def test_gradients_have_the_arguments_of_tf_gradients():
    @gk.function
    def f(x, unused):
        twice = x * 2
        y = twice * x + ops.identity(x)
        return (
            gk.gradients(y, [x, twice, unused]),
            gk.gradients([y, twice], {"x": x}, [X, None], stop_gradients=[twice]),
            gk.gradients(gk.stop_gradient(y), x) + gk.gradients(y, unused, unconnected_gradients="zero"),
        )

    plain, stopped, unconnected = f(X, X)
    assert [plain[0].tolist(), plain[1].tolist(), plain[2]] == [(4 * X + 1).tolist(), X.tolist(), None]
    assert stopped["x"].tolist() == (X * (2 * X + 1)).tolist()
    assert unconnected[0] is None and not unconnected[1].any()


def test_equal_tensors_have_gradients_of_their_own():
    @gk.function
    def f(x):
        a, b = x + 1, x + 1
        return gk.gradients(a * b * b, [a, b]), gk.value_and_grad(lambda y: y * x)(x)[1]

    (da, db), dx = f(X)
    assert (da.tolist(), db.tolist(), dx.tolist()) == (((X + 1) ** 2).tolist(), (2 * (X + 1) ** 2).tolist(), X.tolist())


def test_a_variable_gets_the_gradient_of_each_read_but_not_through_assignments_or_callers():
    v = gk.Variable(3.0)
    inner = gk.function(lambda z: gk.gradients(z * v, v)[0])

    @gk.function
    def f():
        looped = ops.while_loop(lambda i, a: i < 2, lambda i, a: (i + 1, a * v), (0, 1.0))[1]
        given = inner(v * 10)
        v.assign(v * 2)
        return gk.gradients(looped + v * v, v)[0], given

    assert f() == (2 * 3 + 2 * 6, 30)


def test_a_loop_saves_no_copy_of_its_weights_and_changes_its_lists_in_place():
    w = gk.Variable(np.eye(7))
    f = gk.function(lambda xs: gk.gradients(ops.scan(lambda h, x: ops.tanh(h @ w + x), xs, np.zeros((2, 7))), [w, xs]))
    lines = f.get_concrete_function(np.ones((5, 2, 7))).ir("loop").splitlines()
    writes = [line for line in lines if '"prim.list_set"' in line]
    assert writes and all("loop.consumes = [0" in line and "7x7" not in line for line in writes)


def test_an_imported_model_with_tensor_arrays():
    g = Graph()
    x = g.placeholder("x", [3])
    handle, flow = g.op("TensorArrayV3", g.const(3, np.int32), dtype=F32, name="array")
    flow = g.op("TensorArrayScatterV3", handle, g.const([2, 0, 1], np.int32), g.op("Square", x), flow)
    g.op("TensorArrayReadV3", g.op("Identity", handle), g.const(0, np.int32), flow, dtype=F32, name="y")
    assert grad(gk.compile(g.proto, outputs=["y"]))(X.astype(np.float32)).tolist() == [0, -2, 0]


def test_random_numbers_in_a_loop_are_not_drawn_again_for_the_gradient():
    def f(x):
        step = lambda i, a: (i + 1, ops.cond(i > 0, lambda: a * ops.random.uniform([3], 1, 2, x.dtype), lambda: a))  # noqa: E731
        return ops.while_loop(lambda i, _: i < 4, step, (0, x))[1]

    y, dx = gk.value_and_grad(f)(X)
    np.testing.assert_allclose(dx * X, y)


def test_value_and_grad_takes_structures_numbers_and_extras():
    (value, extra), (d_weights, d_scale) = gk.value_and_grad(
        lambda weights, x, scale: (ops.reduce_sum(weights["w"] * x) * scale, x), (0, 2), has_aux=True
    )({"w": gk.Variable([1.0, 2.0])}, np.array([3, 4], np.float32), 2.0)
    assert (value, extra.tolist(), d_weights["w"].tolist(), d_scale) == (22, [3, 4], [6, 8], 11)
    with pytest.raises(TypeError, match=r"write 3\.0 for 3"):
        gk.value_and_grad(lambda x: x * x)(3)
    with pytest.raises(TypeError, match=r"inside a gk\.function"):
        gk.gradients(X, X)


@gk.custom_gradient
def log1pexp(x):
    e = ops.exp(x)
    return ops.log(1 + e), lambda dy: dy * (1 - 1 / (1 + e))


def test_a_custom_gradient_holds_in_loops_and_maps_and_has_a_gradient_itself():
    assert gk.value_and_grad(log1pexp)(100.0)[1] == 1 and log1pexp(0.0) == pytest.approx(np.log(2))
    np.testing.assert_allclose(grad(grad(log1pexp))(X), 0.25 / np.cosh(X / 2) ** 2)
    large = np.array([800.0, 0.0])
    for mapper in (gk.vectorized_map, ops.map_fn):
        assert grad(lambda x, mapper=mapper: mapper(log1pexp, x))(large).tolist() == [1, 0.5]


def test_a_custom_gradient_with_variables_and_a_gradient_of_its_own():
    v = gk.Variable(X)

    @gk.custom_gradient
    def f(x, y):
        def backward(dy, variables):
            again = ops.identity(x)
            return (gk.gradients(again * again, again, dy)[0], None), [dy * 7 for _ in variables]

        return x * y * v, backward

    dx, dy, dv = gk.function(lambda x, y: gk.gradients(f(x, y), [x, y, v], unconnected_gradients="zero"))(X, X)
    assert (dx.tolist(), dy.tolist(), dv.tolist()) == ((2 * X).tolist(), [0] * 3, [7] * 3)
    with pytest.raises(TypeError, match="must take the keyword `variables`"):
        grad(gk.custom_gradient(lambda x: (x * v, lambda dy: dy)))(X)


@pytest.mark.parametrize(
    "body", [lambda x: gk.numpy_function(np.sin, [x], np.float64), lambda x: ops.raw.PreventGradient(input=x)]
)
def test_an_op_with_no_derivative_is_an_error_at_its_line(body):
    with pytest.raises(LookupError, match=f"{__file__}:{body.__code__.co_firstlineno}: node"):
        grad(body)(X)
    np.testing.assert_allclose(grad(lambda x: x * gk.stop_gradient(body(x)))(X), body(X))


def test_gradients_through_an_imported_model_and_a_transform_of_unknown_length():
    model, drawings = gk.compile(EXAMPLES / "shapes.pb"), np.load(EXAMPLES / "drawings.npy")
    value, slopes = gk.value_and_grad(lambda x: ops.log(model(x)[:, 0]))(drawings)
    step = np.sign(slopes) * 1e-4
    np.testing.assert_allclose(
        np.log(model(drawings + step)[:, 0]) - value, (slopes * step).sum((1, 2, 3)), rtol=0.03, atol=1e-5
    )
    spec = gk.TensorSpec([None], np.float64)
    assert_is_the_slope(lambda x: ops.abs(ops.signal.rfft(x)) ** 3, np.arange(7.0), spec=spec)
