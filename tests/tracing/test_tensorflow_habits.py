"""What people who come from TensorFlow type."""

import functools
import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops

X = np.array([1, 2, 3], np.float32)
traced = functools.partial(gk.function, target="reference")


def test_a_shape_is_sliced_and_joined_as_a_tensor_shape():
    shape = ops.TensorShape([None, 3, 4])
    assert shape[1:].as_list() == [3, 4] and shape[1:].num_elements() == 12 and shape.num_elements() is None
    assert ([2] + shape[1:] + [5]).as_list() == [2, 3, 4, 5] and shape.concatenate([1]).ndims == 4  # noqa: RUF005
    assert shape.is_compatible_with([7, None, 4]) and not shape.is_compatible_with([7, 4, 4])
    grow = traced(
        lambda x: ops.while_loop(
            lambda x: ops.size(x) < 9, lambda x: [ops.tile(x, [2])], [x], [ops.TensorShape([None])]
        )
    )
    assert grow(X)[0].shape == (12,)


def test_keywords_of_a_concrete_function_are_its_parameters_before_its_specs():
    subtract = traced(lambda a, b: a - b)
    crossed = subtract.get_concrete_function(gk.TensorSpec([], name="b"), gk.TensorSpec([], name="a"))
    assert crossed(a=1.0, b=5.0) == -4
    odd = subtract.get_concrete_function(gk.TensorSpec([None], name="in/a"), gk.TensorSpec([], name="2"))
    assert [spec.name for spec in odd.inputs] == ["in_a", "arg_2"]
    assert odd(in_a=[1.0], arg_2=5.0) == odd(**{"in/a": [1.0], "2": 5.0}) == -4
    assert (odd.output_shapes, odd.output_dtypes) == ([None], np.float32)
    assert subtract.pretty_printed_concrete_signatures().splitlines() == [repr(crossed), repr(odd)]


def test_outputs_that_would_share_a_name_are_not_exported(tmp_path):
    f = gk.function(lambda x: {"a": [x, x * 2], "a_1": x * 3}, [gk.TensorSpec([])])
    with pytest.raises(ValueError, match="two outputs would be named 'a_1'"):
        gk.export_saved_model(f, tmp_path)


@pytest.mark.parametrize("select", [lambda x, mask: x[mask], ops.boolean_mask])
def test_a_mask_of_unknown_shape_must_match_when_it_runs(select):
    f = traced(select, [gk.TensorSpec([None, None]), gk.TensorSpec([None, None], bool)])
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert f(x, x > 3).tolist() == [4, 5]
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"mask of length\W+3\W+does not match"):
        f(x, x.T < 1)


def test_set_seed_restarts_a_function():
    draw = traced(lambda: ops.random.uniform([2]))
    try:
        ops.random.set_seed(3)
        first, second = draw().tolist(), draw().tolist()
        ops.random.set_seed(3)
        assert first != second and [draw().tolist(), draw().tolist()] == [first, second]
    finally:
        ops.random.set_seed(None)


def test_what_a_nested_function_does_not_connect_has_no_gradient():
    v = gk.Variable(2.0)
    inner = gk.function(lambda a, b: (a * 2, b * v))
    outer = gk.function(lambda a, b: inner(a, b))
    f = traced(lambda a, b: [gk.gradients(y, [a, b, v], None, "slopes", True) for y in outer(a, b)])
    assert f(X[0], X[2]) == [[2, None, None], [None, 2, 3]]


def test_back_prop_false_stops_the_gradient():
    def slopes(x):
        ys = [
            ops.map_fn(ops.sin, x, back_prop=False),
            ops.scan(ops.add, x, back_prop=False),
            ops.foldl(ops.add, x, back_prop=False),
            ops.while_loop(lambda x: x[0] < 2, lambda x: x * 2, x, back_prop=False),
        ]
        return [gk.gradients(y, x)[0] for y in ys]

    assert traced(slopes)(X) == [None] * 4


def test_decorators_with_keywords_and_on_methods():
    class Scaler:
        factor = 2

        @gk.py_function(Tout=np.float32)
        def scale(self, x, *, shift, mode):
            return x * self.factor + shift if mode == "affine" else x

    @gk.custom_gradient()
    def steep(x):
        return x, lambda dy: dy * 5

    f = gk.function(
        lambda x: gk.gradients(Scaler().scale(steep(x), shift=x, mode="affine"), x),
        None,
        False,
        experimental_relax_shapes=True,
        target="reference",
    )
    assert f(X)[0].tolist() == [11] * 3


def test_variables_take_tensorflows_options():
    v, twin = gk.Variable(X), gk.Variable(X)

    def step():
        with ops.control_dependencies([ops.group(v.assign_add(X, use_locking=True, read_value=False))]):
            return ops.identity({"rows": v.sparse_read([2]), "cell": v.gather_nd([1]), "parts": divmod(v[2], 4)})

    assert traced(step)() == {"rows": 6, "cell": 4, "parts": (1, 2)}
    assert {v.ref(): 1, twin.ref(): 2}[v.ref()] == 1 and v.ref().deref() is v
    assert f"{gk.Variable(0.25):.1%}" == "25.0%"


def test_questions_about_the_trace():
    def ask(x):
        assert ops.is_tensor(x) and not ops.is_tensor([1]) and not ops.executing_eagerly()
        assert ops.get_static_value(x) is None and ops.get_static_value(ops.size(x) * 2) == 6

    f = traced(ask)
    f.get_concrete_function(X)
    assert f.tracing_count == 1 and ops.executing_eagerly() and ops.as_dtype("half") == ops.half == np.float16


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("equal", (X, X), (X, 1)), ("none_equal", (X, 0), (X, 1)), ("less", (X, 4), (X, 3)),
        ("less_equal", (X, 3), (X, 2)), ("greater", (X, 0), (X, 1)), ("greater_equal", (X, 1), (X, 2)),
        ("positive", (X,), (X - 1,)), ("non_negative", (X - 1,), (X - 2,)), ("negative", (-X,), (1 - X,)),
        ("non_positive", (1 - X,), (2 - X,)), ("rank", (X, 1), (X, 2)), ("all_finite", (X,), (X * np.inf,)),
    ],
)  # fmt: skip
def test_assertions(name, good, bad):
    check = traced(functools.partial(getattr(ops.debugging, f"assert_{name}"), message="mine"))
    check(*good)
    with pytest.raises(gk.errors.InvalidArgumentError, match="mine"):
        check(*bad)


def test_ops_are_pickled_and_named_by_position():
    families = (ops.nn, ops.linalg, ops.signal, ops.image, ops.strings, ops.random, ops.debugging, ops.io, ops.audio)
    for module in (ops, *families):
        for function in filter(callable, (getattr(module, name) for name in module.__all__)):
            assert pickle.loads(pickle.dumps(function)) is function
    f = gk.function(lambda x: ops.exp(ops.add(x, x, "twice")), [gk.TensorSpec([])])
    assert "twice" in {node.name for node in gk.export_graph_def(f).node}


def test_every_raw_op_that_is_listed_can_be_looked_up():
    assert [getattr(ops.raw, name).__name__ for name in dir(ops.raw)] == dir(ops.raw)
    assert repr(ops.raw.Unique(x=[1, 1])).startswith("Unique(y=")
