"""Runs graphs with Switch, Merge, Enter and Exit. tests/lit/tf/lift-control-flow.mlir checks the IR."""

import random

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph, Tensor


def run(graph, outputs, **feeds):
    model = gk.compile(graph.proto, list(feeds), [tensor.name for tensor in outputs], target="reference")
    return [result.tolist() for result in model.run(feeds)]


def merge(g, *values):
    return g.op("Merge", list(values))[0]


def start():
    g = Graph()
    return g, g.placeholder("x", []), g.placeholder("p", [], bool), g.placeholder("q", [], bool)


@pytest.mark.parametrize(("p", "expected"), [(False, [-3, 0]), (True, [9, 1])])
def test_merge_gives_the_live_value_and_its_index(p, expected):
    g, x, pred, _ = start()
    no, yes = g.op("Switch", x, pred)
    assert run(g, g.op("Merge", [g.op("Neg", no), g.op("Square", yes)]), x=3, p=p) == expected


@pytest.mark.parametrize("p", [False, True])
@pytest.mark.parametrize("q", [False, True])
def test_one_merge_of_three_branches(p, q):
    g, x, first, second = start()
    no, yes = g.op("Switch", x, first)
    neither, only_q = g.op("Switch", no, second)
    merged = g.op("Merge", [g.op("Square", yes), g.op("Neg", only_q), neither])
    assert run(g, merged, x=3, p=p, q=q) == ([9, 0] if p else [-3, 1] if q else [3, 2])


def test_conditions_that_do_not_nest():
    g, x, p, q = start()
    either = merge(g, g.op("Neg", g.op("Switch", x, p)[1]), g.op("Square", g.op("Switch", x, q)[1]))
    assert run(g, [either], x=3, p=True, q=False) == [-3]
    assert run(g, [either], x=3, p=False, q=True) == [9]
    with pytest.raises(gk.errors.InvalidArgumentError, match="does not have value"):
        run(g, [either], x=3, p=False, q=False)


def test_a_branch_not_taken_has_no_effects():
    g, x, p, _ = start()
    no, yes = g.op("Switch", x, p)
    failure = g.op("Assert", g.const(False, bool, after=[g.op("Identity", yes)]), [x])
    result = merge(g, no, g.op("Identity", yes, after=[failure]))
    assert run(g, [result], x=3, p=False) == [3]
    with pytest.raises(gk.errors.InvalidArgumentError, match="assertion failed"):
        run(g, [result], x=3, p=True)


def test_a_control_edge_from_a_switch_is_always_live():
    g, x, p, _ = start()
    result = g.op("Neg", x, after=[g.op("Switch", x, p)[0]])
    assert run(g, [result], x=3, p=True) == [-3]


@pytest.mark.parametrize(("p", "expected", "calls"), [(False, 3, 0), (True, (3 + 10) * 2 + 13, 1)])
def test_an_effect_used_by_a_later_conditional_runs_once(p, expected, calls):
    g, x, pred, _ = start()
    seen = []
    no, yes = g.op("Switch", x, pred)
    inner = g.py_func(lambda value: seen.append(value) or np.float32(value + 10), [yes], [np.float32])
    later_no, later_yes = g.op("Switch", merge(g, no, g.op("AddV2", inner, inner)), pred)
    result = merge(g, later_no, g.op("AddV2", later_yes, inner))
    model = gk.compile(g.proto, ["x", "p"], [result.name], target="reference", py_funcs=g.py_funcs)
    assert (model(3, p), len(seen)) == (expected, calls)


@pytest.mark.parametrize(("index", "expected"), [(0, -3), (1, 9), (2, 3), (7, 3), (-1, 3)])
def test_switch_n(index, expected):
    g, x, _, _ = start()
    a, b, c = g.op("_SwitchN", x, g.placeholder("i", [], np.int32), num_outs=3)
    assert run(g, [merge(g, g.op("Neg", a), g.op("Square", b), c)], x=3, i=index) == [expected]


def doubling_loop(g, x, limit):
    """while x < limit: x += x. Gives the result, and a tensor inside the loop."""
    bound = g.op("Enter", limit, frame_name="f", is_constant=True)
    current = merge(g, g.op("Enter", x, frame_name="f"), Tensor("next", x.dtype))
    done, again = g.op("Switch", current, g.op("LoopCond", g.op("Less", current, bound)))
    doubled = g.op("AddV2", again, again, name="doubled")
    g.op("NextIteration", doubled, name="next")
    return g.op("Exit", done), doubled


@pytest.mark.parametrize(("x", "p", "expected"), [(3, True, 192), (200, True, 200), (0, False, 0)])
def test_a_loop_in_a_branch(x, p, expected):
    g, value, pred, _ = start()
    no, yes = g.op("Switch", value, pred)
    result, _ = doubling_loop(g, yes, g.const(100, after=[g.op("Identity", yes)]))
    assert run(g, [merge(g, no, result)], x=x, p=p) == [expected]


def test_fetching_from_inside_a_loop_is_an_error():
    g, x, _, _ = start()
    _, inside = doubling_loop(g, x, g.const(100))
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"'doubled'.*inside a loop cannot be fetched"):
        run(g, [inside], x=1)


@pytest.fixture
def tf1():
    tf = pytest.importorskip("tensorflow").compat.v1
    tf.disable_control_flow_v2()
    with tf.Graph().as_default():
        yield tf
    tf.enable_control_flow_v2()


def random_program(tf, rng, values, flags, depth):
    """A vector computed from `values` through nested conditionals and loops."""
    for _ in range(rng.randint(1, 3)):
        a, b = rng.choice(values), rng.choice(values)
        kind = rng.choice(["plain", "cond", "cond", "loop"]) if depth else "plain"

        def inner(*more, known=tuple(values)):
            return random_program(tf, rng, [*known, *more], flags, depth - 1)

        if kind == "cond":
            pred = rng.choice([*flags, tf.reduce_sum(a) > 0.1])
            new = list(tf.cond(pred, lambda f=inner: (f(), f()), lambda f=inner, b=b: (f(), b)))
        elif kind == "loop":
            trips = rng.randint(0, 3)
            new = tf.while_loop(
                lambda i, u, v, n=trips: i < n, lambda i, u, v, f=inner: (i + 1, f(u, v), u), (0, a, b)
            )[1:]
        else:
            new = [rng.choice([lambda a, b: tf.tanh(a * b), lambda a, b: tf.sin(a) - b * 0.5])(a, b)]
        values = [*values, *new]
    return values[-1] * 0.5 + values[-2] * 0.25


def assert_same_as_tensorflow(tf, outputs, feed_sets, init=()):
    names = [tensor.name for tensor in outputs]
    graph_def = tf.get_default_graph().as_graph_def()
    model = gk.compile(graph_def, list(feed_sets[0]), names, init=init, target="reference")
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(config=config) as session:
        session.run(list(init))
        for feeds in feed_sets:
            for got, want in zip(model.run(feeds), session.run(names, feeds), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


@pytest.mark.oracle
@pytest.mark.parametrize("seed", range(12))
def test_random_programs_and_their_gradients(tf1, seed):
    rng = random.Random(seed)
    x, y = (tf1.placeholder(tf1.float64, [3], name) for name in "xy")
    flags = [tf1.placeholder(tf1.bool, [], name) for name in "pq"]
    result = random_program(tf1, rng, [x, y], flags, depth=2)
    gradients = [tf1.convert_to_tensor(g) for g in tf1.gradients(result * result, [x, y]) if g is not None]
    draw = np.random.default_rng(seed).normal
    feeds = [
        {"x:0": draw(size=3), "y:0": draw(size=3), "p:0": p, "q:0": q} for p in (False, True) for q in (False, True)
    ]
    assert_same_as_tensorflow(tf1, [result, *gradients], feeds)


@pytest.mark.oracle
@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_assigned_in_branches_and_loops(tf1, use_resource):
    total = tf1.Variable(1.0, use_resource=use_resource)
    p = tf1.placeholder(tf1.bool, [], "p")

    def step(i):
        changed = tf1.cond(p, lambda: tf1.assign_add(total, 2.0), lambda: tf1.assign_sub(total, 0.5))
        with tf1.control_dependencies([changed]):
            return i + 1

    with tf1.control_dependencies([tf1.while_loop(lambda i: i < 3, step, [0], parallel_iterations=1)]):
        result = total.read_value() + 0.0
    assert_same_as_tensorflow(tf1, [result], [{"p:0": p} for p in (True, False, True)], init=[total.initializer.name])
