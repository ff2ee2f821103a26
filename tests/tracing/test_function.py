import collections
import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops

X = np.array([1, 2, 3], np.float32)
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: object
    name: str


def affine(x, scale=2.0, *, shift=0.0):
    return x * scale + shift


@gk.function
def doubled(x):
    return x * 2


class Counter:
    def __init__(self):
        self.total = None

    @gk.function(input_signature=[gk.TensorSpec([])])
    def add(self, amount):
        if self.total is None:
            self.total = gk.Variable(ops.zeros_like(amount))
        return self.total.assign_add(amount)


def here():
    """How an error begins that is about the line after the caller's."""
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}:"


def test_one_trace_for_each_signature_however_a_call_is_spelled():
    f = gk.function(affine)
    for result in (f(X), f(X, 2.0), f(scale=2.0, x=X, shift=0.0), f(X[::-1].copy()[::-1])):
        assert result.tolist() == [2, 4, 6]
    assert f.tracing_count == f.experimental_get_tracing_count() == 1
    assert f(X, shift=X).tolist() == [3, 6, 9] and f(X.astype(np.float64)).dtype == np.float64
    assert np.signbit(f(X, -0.0, shift=-0.0)).all()
    assert f.tracing_count == 4


def test_structures_go_in_and_come_out():
    @gk.function
    def f(batch, layer, *rest, **named):
        return {"z": Point(batch["a"][0] + layer.weights, None), "a": [Layer(rest[0] * named["k"], 1), 2]}

    found = f({"a": [X], "b": None}, Layer(X, "first"), X, k=np.float32(3))
    assert list(found) == ["z", "a"] and found["z"].x.tolist() == [2, 4, 6] and found["z"].y is None
    assert found["a"][0].weights.tolist() == [3, 6, 9] and found["a"][1].dtype == np.int32
    f({"b": None, "a": [X]}, Layer(X, "first"), X, k=np.float32(4))
    assert f.tracing_count == 1


def test_an_input_signature_takes_all_that_fits():
    f = gk.function(affine, [gk.TensorSpec([None], name="values")])
    assert [f(x).tolist() for x in (X, [1], np.ones(2), gk.Variable(X))] == [[2, 4, 6], [2], [2, 2], [2, 4, 6]]
    concrete = f.get_concrete_function()
    assert f.tracing_count == 1 and concrete is f.get_concrete_function(X)
    assert concrete.structured_input_signature == ((gk.TensorSpec([None], name="values"), 2.0), {"shift": 0.0})
    assert concrete(X).tolist() == concrete(values=X).tolist() == concrete(x=X, scale=2.0).tolist() == [2, 4, 6]
    assert "prim.mul" in concrete.ir("prim")


def test_an_argument_of_unknown_rank():
    f = gk.function(lambda x: gk.value_and_grad(lambda x: ops.reduce_sum(ops.nn.relu(x) * x))(x), [gk.TensorSpec(None)])
    assert [part.tolist() for part in (*f(3.0), *f([[1, -2]]))] == [9, 6, 1, [[2, 0]]]
    assert f.tracing_count == 1


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (
            {"a": np.ones((2, 2), np.int32)},
            r"batch\['a'\]' of <lambda> must have shape \(None,\) and dtype int32, got shape \(2, 2\)",
        ),
        ({"a": [1.5]}, "cannot be used as int32"),
        ({"a": ["text"]}, "cannot be used as int32"),
        ({"a": None}, "None cannot be"),
        ({"b": [1]}, "must have the structure {'a': tensor}, got {'b': \\[tensor\\]}"),
    ],
)
def test_an_argument_that_does_not_fit(argument, words):
    f = gk.function(lambda batch: batch["a"] + 1, [{"a": gk.TensorSpec([None], np.int32)}])
    for _ in range(2):
        with pytest.raises(TypeError, match=words) as raised:
            line = here()
            f(argument)
        assert str(raised.value).startswith(line)
        assert f({"a": [1]}).tolist() == [2]


def test_a_concrete_function_keeps_its_fixed_arguments():
    concrete = gk.function(affine).get_concrete_function(gk.TensorSpec([3]), 5.0)
    assert concrete(X).tolist() == [5, 10, 15]
    with pytest.raises(TypeError, match=r"'scale' was fixed as 5\.0"):
        concrete(X, 6.0)
    with pytest.raises(TypeError, match="missing the argument 'x'"):
        concrete(scale=5.0)


def test_python_control_flow_on_a_tensor_says_what_to_use():
    lines = []

    def f(x):
        lines.append(here())
        return x if x[0] > 0 else -x

    with pytest.raises(TypeError, match=r"gk\.ops\.cond") as raised:
        gk.function(f)(X)
    assert str(raised.value).startswith(lines[0])
    for body, advice in ((np.sin, r"gk\.ops in place of NumPy"), (lambda x: range(x[0]), "while_loop")):
        with pytest.raises(TypeError, match=advice):
            gk.function(lambda x, body=body: body(x))(X)


def test_a_tensor_that_has_leaked():
    kept = []
    gk.function(lambda x: kept.append(x + 1))(X)
    for use in (lambda: kept[0] + 1, lambda: gk.function(lambda x: x + kept[0])(X), lambda: doubled(kept[0])):
        with pytest.raises(TypeError, match=rf"{__file__}:\d+: this tensor is out of scope: it was made at {__file__}"):
            use()


def test_errors_name_the_line_of_their_op():
    with pytest.raises(ValueError, match="Dimensions must be equal") as raised:
        line = here()
        gk.function(lambda x: x + X[:2])(X)
    assert str(raised.value).startswith(line)
    with pytest.raises(gk.errors.InvalidArgumentError, match="not in") as raised:
        line = here()
        gk.function(lambda x, i: ops.gather(x, i))(X, np.int32(7))
    assert str(raised.value).startswith(line)
    with pytest.raises(TypeError, match="does not match type float32"):
        gk.function(lambda x, y: x + y)(X, np.arange(3))


def test_each_instance_has_its_own_state_and_goes_without_the_collector():
    first, second = Counter(), Counter()
    assert [first.add(1), first.add(2), second.add(5), Counter().add(7)] == [1, 3, 5, 7]
    f = gk.function(lambda x, v=second.total: gk.py_function(lambda x: x, [x * v], np.float32))
    f(X)
    gc.disable()
    try:
        gone = list(
            map(weakref.ref, (first, first.total, first.add.get_concrete_function(), f, f.get_concrete_function(X)))
        )
        del first, f
        assert [reference() for reference in gone] == [None] * 5
    finally:
        gc.enable()


class Logger:
    def note(self, x):
        self.last = float(x)

    @gk.function
    def run(self, x):
        gk.py_function(self.note, [x], [])


def test_an_instance_that_its_own_callback_refers_to_can_be_copied_and_collected():
    logger = Logger()
    logger.run(np.float32(1))
    other = pickle.loads(pickle.dumps(logger))
    other.run(np.float32(2))
    logger.run(np.float32(3))
    assert (logger.last, other.last, logger.run.tracing_count) == (3, 2, 1)
    reference = weakref.ref(logger)
    del logger
    gc.collect()
    assert reference() is None


def test_an_object_argument_is_not_kept_alive():
    f, counter = gk.function(lambda owner, x: x + 1), Counter()
    f(counter, X), f(counter, X)
    reference = weakref.ref(counter)
    del counter
    assert reference() is None and f.tracing_count == 1


def test_variables_are_created_on_the_first_trace_only():
    with pytest.raises(ValueError, match="only when a function is first traced") as raised:
        line = here()
        gk.function(lambda x: gk.Variable(1.0) + x)(X)
    assert str(raised.value).startswith(line)
    made = {}

    @gk.function
    def f(x):
        if x.shape not in made:
            made[x.shape] = gk.Variable(x * 2 + ops.random.uniform(x.shape, 0, 1e-9))
        return made[x.shape] + x

    assert f(X).tolist() == [3, 6, 9] and f(X * 0).tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match="later trace"):
        f(X[:2])


def test_partial_functions_nesting_and_closures():
    inner = gk.function(functools.partial(affine, shift=1.0))

    @gk.function
    def outer(x):
        scaled = gk.function(lambda y: y * x)
        return scaled(inner(x)) + inner(x * 0)

    assert outer(X).tolist() == [4, 11, 22] and inner(X).tolist() == [3, 5, 7]
    assert inner.tracing_count == 1


def test_pickling():
    counter = Counter()
    counter.add(4)
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(gk.function(affine, [gk.TensorSpec([None])])))([1]).tolist() == [2]
    assert [pickle.loads(pickle.dumps(counter.add))(1), copy.deepcopy(counter).add(2), counter.add(3)] == [5, 6, 7]


def test_concurrent_first_calls_trace_once_and_lose_no_update():
    counter, barrier = Counter(), threading.Barrier(6)
    f = gk.function(affine)

    def work(number):
        barrier.wait()
        for _ in range(50):
            counter.add(1)
            counter.total.assign_add(1)
        return f(X * number).tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [(X * 2 * number).tolist() for number in range(6)]
    assert f.tracing_count == 1 and counter.total.numpy() == 600


def test_frequent_retracing_warns_and_reduce_retracing_avoids_it():
    eager, calm = (gk.function(affine, reduce_retracing=flag, target="reference") for flag in (False, True))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for size in range(1, 5):
            eager(np.ones(size))
        for size in range(1, 9):
            assert calm(np.ones(size)).shape == (size,)
    with pytest.warns(gk.RetracingWarning, match="5 out of the last 5 calls to affine") as caught:
        eager(np.ones(5))
    assert calm.tracing_count == 2 and caught[0].filename == __file__


def test_variables_in_loops_and_branches_need_no_python():
    total = gk.Variable(X)

    @gk.function
    def f(n):
        before = total.read_value()

        def step(i):
            ops.cond(i % 2 == 0, lambda: total.assign_add(X), lambda: total.scatter_nd_update([[0]], [0]))
            return i + 1

        ops.while_loop(lambda i: i < n, step, [0])
        ops.raw.ResourceApplyGradientDescent(var=total.handle, alpha=1, delta=before)
        return before

    assert f(np.int32(3)).tolist() == [1, 2, 3] and total.numpy().tolist() == [0, 4, 6]
    assert "prim.host" not in f.get_concrete_function(np.int32(3)).ir("prim")


def test_a_callback_sees_the_assignments_before_it():
    v, seen = gk.Variable(1.0), []

    @gk.function
    def f():
        v.assign(2.0)
        gk.py_function(lambda: seen.append(float(v)) or v.assign(5.0).numpy(), [], np.float32)
        return v + 1

    assert f() == 6 and seen == [2]


@pytest.mark.parametrize("wrap", [gk.function, lambda f: f])
def test_a_slice_of_a_variable_can_be_assigned_to(wrap):
    v = gk.Variable(X)
    assert wrap(lambda: v[1:].assign(v[:2] * 10)[2] + 1)() == 21 and v.numpy().tolist() == [1, 10, 20]


def test_a_variable_whose_shape_may_change():
    v = gk.Variable([1], shape=[None])
    grow = gk.function(lambda: v.assign(ops.concat([v, v], 0)))
    assert [grow().size, grow().size] == [2, 4]
    with pytest.raises(ValueError, match="does not fit"):
        gk.Variable([1]).assign([1, 2])


@pytest.mark.filterwarnings("ignore:.*no faster")
def test_mixed_precision_and_the_scope_that_stays_float32():
    a = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)

    @gk.function(amp="bfloat16")
    def f(x):
        with gk.amp_scope(False):
            exact = ops.matmul(x, x)
        rough = ops.matmul(x, a)
        return exact, rough, *gk.gradients(exact, x), *gk.gradients(rough * rough, x)

    ones = np.ones_like(a)
    errors = [
        np.abs(y - z).max() / np.abs(z).max()
        for y, z in zip(f(a), (a @ a, a @ a, ones @ a.T + a.T @ ones, 2 * a @ a @ a.T))
    ]
    assert max(errors[::2]) < 1e-6 and min(errors[1::2]) > 1e-4 and max(errors) < 2e-2


@pytest.mark.parametrize("target", ["reference", "ptx-sim"])
def test_other_targets(target):
    v = gk.Variable(X)
    step = gk.function(lambda x: v.assign_sub(gk.gradients(ops.reduce_sum(v * v * x), v)[0]), target=target)
    assert step(X).tolist() == [-1, -6, -15]
    with pytest.raises(gk.errors.InvalidArgumentError, match="target must be"):
        gk.function(target="tpu")
