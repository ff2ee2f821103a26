"""`gk.compile` and the model that it returns."""

import os
import subprocess
import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from support import artifacts
from support.engines import TARGETS, together
from support.graph_builder import Graph

WEIGHTS = np.float32([[1, 2], [3, 4], [5, 6]])
X, K = np.float32([[1, 0, 2], [0, 1, 1]]), np.int32([2, 3])
EXPECTED = [(X @ WEIGHTS).tolist(), [-2, -3]]


def dense_graph(weights=WEIGHTS):
    g = Graph()
    g.op("MatMul", g.placeholder("x", [None, len(weights)]), g.const(weights), name="y")
    g.op("Neg", g.placeholder("count", [2], np.int32), name="negated")
    return g.proto


@pytest.fixture(scope="module", params=TARGETS)
def model(request):
    return gk.compile(dense_graph(), target=request.param)


def as_lists(arrays):
    return [array.tolist() for array in arrays]


def test_inputs_and_outputs_are_found_and_described(model):
    assert model.inputs == [gk.TensorSpec([None, 3], np.float32, "x:0"), gk.TensorSpec([2], "int32", "count:0")]
    assert model.outputs == [gk.TensorSpec([None, 2], np.float32, "y:0"), gk.TensorSpec([2], "int32", "negated:0")]


def test_ways_to_name_the_inputs(model):
    for feeds in ({"x:0": X, "count:0": K}, {"count": K, "x": X}, {"x": X, "count:0": K}):
        assert as_lists(model.run(feeds)) == as_lists(model(**feeds)) == EXPECTED
        assert as_lists(model(X, K)) == as_lists(model(X, count=K)) == EXPECTED
    assert as_lists(model.run(dict(zip(model.inputs, (X, K))))) == EXPECTED


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "spell",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        unaligned,
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
        lambda a: a.astype(np.float64),
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(object),
        lambda a: a.astype(a.dtype.newbyteorder()),
        np.ma.masked_array,
    ],
)
def test_arrays_as_people_have_them(model, spell):
    assert as_lists(model(spell(X), spell(K))) == EXPECTED


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, r"You must feed a value for placeholder tensor 'count:0' with dtype int32 and shape \[2\]"),
        ({"x": X, "cuont": K}, "'cuont' is not an input of the model; did you mean 'count:0'"),
        ({"x": X, "count": K, "zzz": K}, "'zzz' is not an input of the model; it takes 'x:0', 'count:0'"),
        ({"x": X, "x:0": X, "count": K}, "'x:0' is fed more than once"),
        ({"x": X[0], "count": K}, r"'x:0' must have rank 2 with shape \[\?,3\], got rank 1 with shape \[3\]"),
        ({"x": X.T, "count": K}, r"'x:0' must have shape \[\?,3\], got \[3,2\]"),
        ({"x": X, "count": [1.5, 2]}, "'count:0' must have dtype int32, got float64 with the value 1.5"),
        ({"x": X, "count": [1, 2**31]}, "must have dtype int32, got int64 with the value 2147483648"),
        ({"x": X, "count": [1, 2**70]}, "must have dtype int32"),
        ({"x": X + 1j, "count": K}, "must have dtype float32, got complex"),
        ({"x": [["1", "2", "3"]], "count": K}, "must have dtype float32, got strings"),
        ({"x": None, "count": K}, "must have dtype float32, got a NoneType"),
        ({"x": [[1, 2, 3], [4]], "count": K}, "'x:0' is not a rectangular array"),
        ({0: X, 1: K}, "the key of a feed must be a name"),
        ([X, K], "run takes a dict"),
        (X, "run takes a dict"),
    ],
)
def test_bad_feeds(model, feeds, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        model.run(feeds)
    assert as_lists(model(X, K)) == EXPECTED


def test_bad_calls(model):
    with pytest.raises(errors.InvalidArgumentError, match="got 3 inputs, but it takes 'x:0', 'count:0'"):
        model(X, K, K)
    for name in ("x", "x:0"):
        with pytest.raises(errors.InvalidArgumentError, match="fed more than once"):
            model(X, K, **{name: X})


def test_threads_get_their_own_results_and_keep_them(model):
    def calls(scale):
        return lambda: [model(np.tile(X, (scale, 1)) * (scale + i), K)[0] for i in range(50)]

    for scale, results in enumerate(together(*map(calls, range(1, 9))), 1):
        for i, result in enumerate(results):
            assert np.array_equal(result, np.tile(X, (scale, 1)) @ WEIGHTS * (scale + i))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "value"), [(np.float32, [1.0, 2.0]), (object, [b"a", b"b"])])
@pytest.mark.parametrize("shape", [[2], None])
def test_results_share_nothing_with_feeds_constants_or_each_other(target, dtype, value, shape):
    g = Graph()
    x, constant = g.placeholder("x", shape, dtype), g.const(value, dtype)
    model = gk.compile(g.proto, outputs=[x, x, constant], target=target)
    feed = np.array(value, dtype)
    for result in model(feed):
        assert result.tolist() == value
        result[0] = result[1]
    assert as_lists([feed, *model(feed)]) == [value] * 4


@pytest.mark.parametrize("target", TARGETS)
def test_strings_scalars_and_unknown_ranks(target):
    g = Graph()
    text = g.placeholder("text", None, object)
    lengths = [g.op("StringLength", text, unit=unit) for unit in ("BYTE", "UTF8_CHAR")]
    model = gk.compile(g.proto, outputs=[g.op("Sub", *lengths)], target=target)
    assert model.outputs[0].shape is None
    assert [model(feed).tolist() for feed in ("é€", [["a\0", b"\xc3\xa9"]], np.array(["ü"]))] == [3, [[0, 1]], [1]]
    with pytest.raises(errors.InvalidArgumentError, match="must have dtype string, got an element of type int"):
        model(["a", 1])


@pytest.mark.parametrize("target", TARGETS)
def test_two_unknown_extents_broadcast_at_run_time(target):
    g = Graph()
    g.op("AddV2", g.placeholder("a", [None]), g.placeholder("b", [None]), name="sum")
    model = gk.compile(g.proto, target=target)
    assert as_lists([model([1], [1, 2]), model([1, 2], [5]), model([1, 2], [3, 4])]) == [[2, 3], [6, 7], [4, 6]]
    with pytest.raises(errors.InvalidArgumentError, match=r"node 'sum'.*Incompatible shapes: \[2\] vs. \[3\]"):
        model([1, 2], [1, 2, 3])


@pytest.mark.parametrize("target", TARGETS)
def test_a_fed_axis_is_compiled_for_each_value(target):
    g = Graph()
    g.op("Sum", g.placeholder("x", [2, 3]), g.placeholder("axis", [], np.int32))
    model = gk.compile(g.proto, target=target)
    assert [model(X, axis).tolist() for axis in (0, 1, 0)] == [[1, 1, 3], [3, 2], [1, 1, 3]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "CPU"}, errors.InvalidArgumentError, "target must be 'cpu' or 'cuda' or"),
        ({"amp": "float8"}, errors.InvalidArgumentError, "mixed precision"),
        ({"threads": 0}, errors.InvalidArgumentError, "threads must be a positive integer"),
        ({"threads": 1.5}, errors.InvalidArgumentError, "threads must be a positive integer"),
        ({"py_funcs": {"a": 1}}, errors.InvalidArgumentError, "must be callable"),
        ({"shapes": [1, 3]}, errors.InvalidArgumentError, "shapes must be a dict"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        gk.compile(dense_graph(), **options)


def test_each_stage_has_text():
    stages = []
    model = gk.compile(dense_graph(), progress=stages.append)
    assert len(stages) >= 3
    for stage, mark in {"tf": "tf.MatMul", "prim": "prim.dot", "loop": "loop.", "llvm": "define", "asm": "ret"}.items():
        assert mark in model.ir(stage)
    for stage in ("tf", "prim"):
        assert as_lists(gk.compile(model.ir(stage))(X, K)) == EXPECTED
    with pytest.raises(errors.InvalidArgumentError, match="the stages are tf, prim, loop, llvm, asm"):
        model.ir("mlir")


def test_a_large_model_reads_its_file_again_for_text(tmp_path):
    path = tmp_path / "large.pb"
    path.write_bytes(dense_graph(np.arange(2100 * 2000.0).reshape(2100, 2000)).SerializeToString())
    model = gk.compile(path, target="reference")
    assert "tensor<2100x2000xf32>" in model.ir("prim")
    os.truncate(path, 100)
    with pytest.raises(errors.FailedPreconditionError, match="has changed since it was compiled"):
        model.ir("tf")


def test_importing_the_package_loads_no_compiler():
    program = "import sys, graphkiln as gk; gk.errors.OpError, gk.Model, gk.TensorSpec; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "graphkiln._model" in loaded
    assert not {"lark", "llvmlite", "graphkiln.passes", "tensorflow"} & set(loaded)


def test_a_run_in_the_style_of_a_session_is_told_what_to_write():
    model = gk.compile(artifacts.dense())
    for fetches in (None, ["y:0"]):
        with pytest.raises(gk.errors.InvalidArgumentError, match=r"no fetches: write model.run\(feeds\)"):
            model.run(fetches, {"x": np.ones((1, 3))})


@pytest.mark.oracle
def test_one_tensorflow_tensor_is_one_name():
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [2])
        assert gk.compile(graph, x, x * 2)([1, 2]).tolist() == [2, 4]
