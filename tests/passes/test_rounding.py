import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln import ops
from graphkiln.passes.analysis.rounding import sums_exactly
from graphkiln.tools.cli import main
from support.graph_builder import Graph

RANDOM = np.random.default_rng(0)
FILTER = RANDOM.standard_normal((3, 3, 32, 32)).astype("f")
IMAGE = np.zeros((4, 16, 16, 32), "f")
IMAGE[:, 5:10, 6:11] = 1
TOUCHED = np.zeros(IMAGE.shape, bool)
TOUCHED[:, 4:11, 5:12] = True


def layer(weights=FILTER, shape=IMAGE.shape):
    g = Graph()
    y = g.op("Conv2D", g.placeholder("x", shape), g.const(weights), strides=(1, 1, 1, 1), padding="SAME")
    return g, g.op("Identity", g.op("RealDiv", y, g.const(3)), name="y")


def uses_winograd(after):
    traced = gk.function(lambda x: after(ops.nn.conv2d(x, FILTER, 1, "SAME")))
    return "winograd" in traced.get_concrete_function(IMAGE).ir("loop")


def standardised(y, epsilon):
    centred = y - ops.reduce_mean(y, -1, keepdims=True)
    return centred * ops.math.rsqrt(ops.reduce_mean(centred * centred, -1, keepdims=True) + epsilon)


SMOOTH = {
    "relu": ops.nn.relu,
    "elu": ops.nn.elu,
    "leaky_relu": ops.nn.leaky_relu,
    "softplus": ops.nn.softplus,
    "softmax": ops.nn.softmax,
    "own_sigmoid": lambda y: 1 / (1 + ops.exp(-y)),
    "own_leaky_relu": lambda y: ops.where(y > 0, y, y * 0.1),
    "layer_norm": lambda y: standardised(y, 1e-5),
    "finiteness": lambda y: ops.debugging.check_numerics(y, "y"),
    "another_product": lambda y: ops.matmul(y, FILTER[0, 0]) > 0,
}
DECIDING = {
    "threshold": lambda y: ops.where(y > 0, y + 1, y),
    "sum": lambda y: ops.reduce_sum(y, -1) > 0,
    "tiny_epsilon": lambda y: standardised(y, 1e-12),
    "rectified_logarithm": lambda y: ops.math.log(ops.nn.relu(y) + 1e-5),
    "fractional_power": lambda y: y**1.5,
    "remainder": lambda y: y % 2,
}


@pytest.mark.parametrize("name", [*SMOOTH, *DECIDING])
def test_winograd_is_kept_exactly_where_rounding_decides_nothing(name):
    assert uses_winograd((SMOOTH | DECIDING)[name]) == (name in SMOOTH)


@pytest.mark.parametrize("weights", [np.rint(FILTER), np.rint(FILTER * 4) / 16, abs(FILTER)])
def test_whole_and_positive_weights_keep_their_zeros(weights):
    assert not gk.compile(layer(weights)[0].proto, outputs=["y"])(IMAGE)[~TOUCHED].any()


def test_which_weights_sum_exactly():
    assert all(map(sums_exactly, [np.zeros(3), np.float32([1e6, 1]), np.float32([1, 2, 1]) / 16, np.zeros(0)]))
    assert not any(map(sums_exactly, [FILTER, FILTER.astype("f2"), np.float32([1] * 99 + [0.1])]))


def test_a_callers_comparison_reaches_a_function_that_is_compiled_apart():
    g = Graph()
    conv = {"strides": (1, 1, 1, 1), "padding": "SAME"}
    y = g.batch_function(lambda f, x: f.op("Conv2D", x, f.const(FILTER), **conv), [g.placeholder("x", IMAGE.shape)])
    g.op("NotEqual", y, g.const(0), name="touched")
    np.testing.assert_array_equal(gk.compile(g.proto, outputs=["touched"])(IMAGE), TOUCHED)


def is_strict(model):
    return not model(IMAGE)[~TOUCHED].any()


@pytest.mark.parametrize("shape", [IMAGE.shape, None])
def test_strict_numerics_last_as_long_as_the_model(shape, tmp_path):
    source = layer(shape=shape)[0].proto.SerializeToString()
    assert not is_strict(gk.compile(source, outputs=["y"]))
    model = gk.compile(source, outputs=["y"], numerics="strict")  # not the one in the cache
    model.save(path := tmp_path / "strict.kiln")
    assert all(map(is_strict, [model, pickle.loads(pickle.dumps(model)), gk.load(path), gk.compile(path)]))
    assert not is_strict(gk.compile(path, numerics="default"))


def test_strict_numerics_by_every_door(tmp_path):
    proto = layer()[0].proto
    with gk.Session(proto, numerics="strict") as session:
        assert is_strict(lambda x: session.run("y:0", {"x:0": x}))
    assert is_strict(gk.function(lambda x: ops.nn.conv2d(x, FILTER, 1, "SAME"), numerics="strict"))
    (source := tmp_path / "m.pb").write_bytes(proto.SerializeToString())
    arguments = ["compile", str(source), "--numerics", "strict", "-o", str(tmp_path / "m.kiln")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert is_strict(gk.load(tmp_path / "m.kiln"))
    with pytest.raises(gk.errors.InvalidArgumentError, match="numerics must be 'default' or 'strict', got 'exact'"):
        gk.compile(proto, numerics="exact")


@pytest.mark.parametrize("after_a_product", [False, True])
def test_batch_norm_subtracts_a_large_mean_first(after_a_product):
    g, x = Graph(), (RANDOM.standard_normal((8, 1, 1, 1)) + 1e6).astype("f")
    y, weight = g.placeholder("x", x.shape), np.float32(1.1 if after_a_product else 1)
    if after_a_product:
        y = g.op("Conv2D", y, g.const([[[[weight]]]]), strides=(1, 1, 1, 1), padding="SAME")
    mean = weight * np.float32(1e6)
    statistics = [g.const([number]) for number in (0.3, 0, mean, 0.75)]
    g.op("FusedBatchNorm", y, *statistics, is_training=False, epsilon=0.25, name="y")
    np.testing.assert_allclose(gk.compile(g.proto, outputs=["y"])(x), (x * weight - mean) * 0.3, rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "depth"), [("cpu", 2_000_000), pytest.param("ptx-sim", 33_001, marks=pytest.mark.long)]
)
@pytest.mark.parametrize("is_known", [False, True])
def test_a_long_product_is_summed_in_blocks(target, depth, is_known):
    g, x = Graph(), np.full((depth, 4), 0.1, "f")
    rows = g.placeholder("x", [depth if is_known else None, 4])
    g.op("MatMul", rows, rows, transpose_a=True, name="y")
    np.testing.assert_allclose(gk.compile(g.proto, target=target)(x), depth * 0.01, rtol=6e-5)
