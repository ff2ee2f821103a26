"""Mixed precision from `compile` down to results, and its guard. None of these needs TensorFlow."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln._precision.trials import relative_error
from graphkiln.tools.cli import main
from support.graph_builder import Graph, Tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*no faster")
TARGETS = ["cpu", "reference"]
RNG = np.random.default_rng(0)


def contraction_types(model):
    """The element types that the dots and convolutions take."""
    signatures = re.findall(r'"prim\.(?:dot|conv)".* : \((.*)\) ->', model.ir("prim"))
    return {name for signature in signatures for name in re.findall(r"x(b?f\d+)", signature)}


def small_network():
    g = Graph()
    x = g.placeholder("x", [None, 6, 6, 8])
    window = {"strides": (1, 1, 1, 1), "padding": "SAME"}
    for op_type, shape in (("Conv2D", (3, 3, 8, 8)), ("DepthwiseConv2dNative", (3, 3, 8, 1))):
        x = g.op(op_type, x, g.const(RNG.normal(0, 0.2, shape)), name=f"features/{op_type}", **window)
        statistics = [g.const(RNG.uniform(0.5, 2, 8)) for _ in range(4)]
        x = g.op("Relu", g.op("FusedBatchNormV3", x, *statistics, is_training=False)[0])
    rows = g.op("Reshape", x, g.const([-1, 36, 8], np.int32))
    g.op("Identity", g.op("BatchMatMulV2", rows, rows, adj_x=True, name="head/gram"), name="y")
    return g.proto


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "element", "tolerance"), [("float16", "f16", 2e-3), ("bfloat16", "bf16", 2e-2)])
def test_a_network_runs_in_16_bits(target, dtype, element, tolerance):
    graph, x = small_network(), RNG.normal(size=(3, 6, 6, 8)).astype(np.float32)
    model = gk.compile(graph, amp=dtype, target=target)
    result = model(x)
    assert result.dtype == np.float32
    assert 0 < relative_error(result, gk.compile(graph, target="reference")(x)) < tolerance
    assert contraction_types(model) == {element}
    assert '"prim.mul"' not in model.ir("prim")  # the batch norms are in the weights


def test_patterns_and_lists(monkeypatch):
    def types(amp):
        return contraction_types(gk.compile(small_network(), amp=amp, target="reference"))

    assert types(gk.Amp("float16", keep_float32=["head"])) == types(gk.Amp(np.float16, deny="Conv2D")) == {"f16", "f32"}
    monkeypatch.setenv("TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_WHITELIST_REMOVE", "Conv2D,BatchMatMulV2")
    assert types("float16") == {"f16", "f32"}
    with pytest.warns(UserWarning, match=r"converted nothing to float16: .* stays float32 \(matches 'feat\*'\)"):
        assert types(gk.Amp("float16", keep_float32="feat*")) == {"f32"}
    with pytest.warns(UserWarning, match="no node's name matches 'tail'"):
        types(gk.Amp("float16", keep_float32="tail"))
    monkeypatch.setenv("TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_ALLOWLIST_ADD", "Exp")
    with pytest.raises(gk.errors.InvalidArgumentError, match="Op lists have conflicting entries: Exp"):
        types("float16")


def test_the_cache_tells_settings_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    g = Graph()
    g.op("Identity", g.op("MatMul", g.placeholder("x", [1, 1]), g.const([[1.001]])))
    source = g.proto.SerializeToString()
    assert [gk.compile(source, amp=amp)([[1]]).item() == 1 for amp in (None, "bfloat16", None)] == [False, True, False]
    monkeypatch.setenv("TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_ALLOWLIST_REMOVE", "MatMul")
    for _ in range(2):
        with pytest.warns(UserWarning, match="converted nothing"):
            assert gk.compile(source, amp="bfloat16")([[1]]).item() != 1


def test_a_target_that_gains_nothing_says_so():
    with pytest.warns(UserWarning, match="float16 is no faster than float32 on a CPU"):
        gk.compile(small_network(), amp="float16")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: "int4", "must be 'float16' or 'bfloat16', 'int8' or 'int16', or 'auto', got 'int4'"),
        (lambda: gk.Amp("float16", allow=["matmul"]), "'matmul', which is not a TensorFlow op; did you mean MatMul"),
        (lambda: gk.Amp("float16", allow=["Exp"], clear=["Exp"]), "Exp is in both allow and clear"),
        (lambda: gk.Amp("float16", tolerance=-1), "tolerance must be a number"),
        (lambda: gk.Amp("float16", samples=[np.zeros(2)]), "samples must be a list of dicts"),
        (lambda: gk.Amp("float16", samples=[{"z": 1}]), "sample 0 .* does not fit: 'z' is not an input"),
        (lambda: gk.Amp("float16", samples={"x": [1]}), "sample 0 .* must have rank 4"),
    ],
)
def test_bad_options(make, words):
    with pytest.raises(gk.errors.InvalidArgumentError, match=words):
        gk.compile(small_network(), amp=make(), target="reference")


@pytest.mark.parametrize("kept", [(), ("enter",), ("switch",), ("merge",), ("next",)])
@pytest.mark.parametrize("fetch", ["exit", "after"])
def test_casts_anywhere_on_a_tensorflow_1_loop(kept, fetch):
    g = Graph()
    x, limit = g.placeholder("x", [1, 1]), g.op("Enter", g.const(1000), frame_name="f", is_constant=True)
    current = g.op("Merge", [g.op("Enter", x, frame_name="f", name="enter"), Tensor("next", x.dtype)], name="merge")[0]
    test = g.op("LoopCond", g.op("Less", g.op("Squeeze", current, squeeze_dims=(0, 1)), limit))
    done, again = g.op("Switch", current, test, name="switch")
    g.op("NextIteration", g.op("MatMul", again, again), name="next")
    g.op("Identity", g.op("Exit", done, name="exit"), name="after")
    model = gk.compile(g.proto, outputs=[fetch], amp=gk.Amp("bfloat16", keep_float32=kept), target="reference")
    assert (model([[2]]).tolist(), contraction_types(model)) == ([[65536]], {"bf16"})


def test_a_session_converts_each_run_and_keeps_variables_exact():
    g = Graph()
    weights = g.ref_variable("w", [[1.001]])
    product = g.op("Identity", g.op("MatMul", g.placeholder("x", [1, 1]), g.op("Identity", weights)))
    with gk.Session(g.proto, amp="bfloat16", target="reference", init=["w/init"]) as session:
        assert session.run(product, {"x": [[3]]}).item() == 3
        assert session.run(weights).item() == np.float32(1.001)


def after_a_matmul(build, width):
    g = Graph()
    x = g.op("MatMul", g.placeholder("x", [None, width]), g.const(np.eye(width)), name="product")
    g.op("Identity", build(g, x), name="y")
    return g.proto


def mish(g, x):
    return g.op("Mul", x, g.op("Tanh", g.op("Softplus", x)))


def layer_norm(g, x):
    axis = g.const(1, np.int32)
    centred = g.op("Sub", x, g.op("Mean", x, axis, keep_dims=True))
    variance = g.op("Mean", g.op("Mul", centred, centred), axis, keep_dims=True)
    return g.op("RealDiv", centred, g.op("Sqrt", g.op("AddV2", variance, g.const(1e-12))))


def norm_by_products(g, x):
    """The same with no op of the deny list, so that all of it would be converted."""
    halves = g.const(np.full((2, 2), 0.5))
    centred = g.op("Sub", x, g.op("MatMul", x, halves))
    variance = g.op("MatMul", g.op("Mul", centred, centred), halves)
    return g.op("RealDiv", centred, g.op("Sqrt", g.op("AddV2", variance, g.const(1e-12))))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (mish, [[-20, 12, 100]], [[-4.1223e-8, 12, 100]]),
        (layer_norm, [[5, 5], [-300, 300]], [[0, 0], [-1, 1]]),
        (norm_by_products, [[5, 5], [-300, 300]], [[0, 0], [-1, 1]]),
    ],
)
def test_the_guard_keeps_results_finite_and_right(target, build, x, expected):
    model = gk.compile(after_a_matmul(build, len(x[0])), amp=gk.Amp("float16", samples=[{"x": x}]), target=target)
    np.testing.assert_allclose(model(x), expected, rtol=2e-3, atol=1e-7)
    assert "f16" in contraction_types(model)


def test_without_the_guard_that_norm_overflows():
    model = gk.compile(after_a_matmul(norm_by_products, 2), amp="float16", target="reference")
    assert np.isnan(model([[5, 5], [-300, 300]])).any()


def test_a_tolerance_of_zero_gives_the_float32_model():
    graph, x = small_network(), RNG.normal(size=(1, 6, 6, 8))
    with pytest.warns(UserWarning, match="the guard found it unsafe"):
        model = gk.compile(graph, amp=gk.Amp("bfloat16", samples=[{"x": x}], tolerance=0), target="reference")
    np.testing.assert_array_equal(model(x), gk.compile(graph, target="reference")(x))


def test_the_report_and_the_exported_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pb").write_bytes(after_a_matmul(norm_by_products, 2).SerializeToString())
    np.savez("s.npz", x=(x := [[5, 5], [-300, 300]]))
    flags = ["m.pb", "--amp", "float16", "--amp-sample", "s.npz"]
    report = CliRunner().invoke(main, ["inspect", *flags], catch_exceptions=False).stdout
    assert re.search(r"float16 +MatMul +on the allow list +product", report)
    assert re.search(r"float32 +\w+ +the guard found it unsafe", report)
    assert re.search(r"Casts added: \d+ to float16, \d+ to float32\nRelative error: 0 on the samples", report)
    CliRunner().invoke(main, ["translate", *flags, "-o", "half.pb"], catch_exceptions=False)
    model = gk.compile("half.pb")
    assert (model(x).tolist(), "f16" in contraction_types(model)) == ([[0, 0], [-1, 1]], True)
