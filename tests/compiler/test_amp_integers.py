"""Integer and weights-only precisions, and the search among them. None of these needs TensorFlow."""

import pickle
import re

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln import _build
from graphkiln._precision.trials import relative_error
from graphkiln.dialects.prim.precisions import PRECISIONS
from graphkiln.tools.cli import main
from support import gpu_models
from support.graph_builder import Graph
from support.programs import ISAS, use_isa

RNG = np.random.default_rng(0)
MODES = {
    "int8": (gk.Amp("int8"), 0.04),
    "int16": (gk.Amp("int16"), 1e-3),
    "int8-weights": (gk.Amp("int8", weights_only=True), 0.02),
    "float16-weights": (gk.Amp("float16", weights_only=True), 1e-3),
    "bfloat16-weights": (gk.Amp("bfloat16", weights_only=True), 1e-2),
}


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order(monkeypatch):
    monkeypatch.setitem(globals(), "RNG", np.random.default_rng(0))


@pytest.fixture(autouse=True)
def _same_costs_everywhere(monkeypatch, request):
    """What "auto" chooses depends on the processor, and every x86-64 has this level."""
    if "auto" in request.node.name:
        use_isa(monkeypatch, "baseline")


def precisions(model):
    return re.findall(r'_gk_precision = "([\w-]+)"', model.ir("tf"))


def dense(*weights, between="Relu", shape=None):
    g = Graph()
    x = g.placeholder("x", shape or [None, len(weights[0])])
    for number, w in enumerate(weights):
        x = g.op("MatMul", g.op(between, x) if number else x, g.const(w), name=f"layer{number}")
    return g.proto


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def samples_of(*shape, count=8):
    return [{"x": normal(*shape)} for _ in range(count)]


def error_of(model, graph, x):
    return relative_error(model(x), gk.compile(graph, target="reference")(x))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [gpu_models.separable, gpu_models.repeated_mlp, gpu_models.embedding])
def test_each_mode_is_near_float32_and_nearer_the_reference(make, mode):
    (graph, feeds), (amp, tolerance) = make(), MODES[mode]
    model, reference, plain = (
        gk.compile(graph, outputs=["out"], amp=given, target=target)
        for given, target in ((amp, "cpu"), (amp, "reference"), (None, "reference"))
    )
    (got,) = model.run(feeds)
    assert set(precisions(model)) == {mode}
    assert tolerance / 1000 < relative_error(got, plain.run(feeds)[0]) < tolerance
    assert relative_error(got, reference.run(feeds)[0]) < tolerance / 10


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("samples", [(), samples_of(9, 37)], ids=["at run time", "calibrated"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_model_of_products_equals_the_reference_bit_for_bit(dtype, samples, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    graph, x = dense(normal(37, 70), normal(70, 21)), normal(11, 37)
    model = gk.compile(graph, amp=gk.Amp(dtype, samples=samples, tolerance=0.2))
    np.testing.assert_array_equal(model(x), gk.compile(model.ir("tf"), target="reference")(x))


@pytest.mark.parametrize("name", [name for name in PRECISIONS if name != "float32"])
@pytest.mark.parametrize(("padding", "groups"), [("SAME", 1), ("VALID", 2), ("SAME", 12)])
@pytest.mark.parametrize("low", [0, -3])
@pytest.mark.sampled(24)
def test_every_precision_of_a_convolution_beside_a_residual(name, padding, groups, low):
    def network(**marks):
        g = Graph()
        x = g.op("Maximum", g.placeholder("x", [None, 5, 5, 12]), g.const(low))
        y = g.op("Conv2D", x, g.const(w), strides=(1, 1, 1, 1), padding=padding, **marks)
        g.op("AddV2", y, x if padding == "SAME" else g.const(1), name="y")
        return g.proto

    w, x = normal(3, 3, 12 // groups, 12), RNG.uniform(-3, 3, (2, 5, 5, 12)).astype(np.float32)
    ranges = np.float32([[low] * 12, 3 + np.arange(12) / 4, [0.5] * 12])
    model = gk.compile(network(_gk_precision=name, _gk_ranges=ranges))
    assert 0 < error_of(model, network(), x) < (1e-3 if name.startswith(("int16", "float16")) else 0.03)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_spoils_only_itself(dtype, poison):
    model, x = gk.compile(dense(normal(32, 8)), amp=dtype), normal(5, 32)
    clean = model(x)
    x[1, 3], x[2], x[3] = poison, 0, x[3] * 2.0**-60
    got = model(x)
    assert not np.isfinite(got[1]).any() and not got[2].any()
    np.testing.assert_array_equal(got[[0, 3, 4]], clean[[0, 3, 4]] * np.float32([[1], [2.0**-60], [1]]))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_an_input_far_outside_the_samples_clamps(dtype):
    model = gk.compile(dense(np.abs(normal(300, 16))), amp=gk.Amp(dtype, samples=samples_of(50, 300), tolerance=0.1))
    assert precisions(model) == [f"{dtype}-calibrated"]
    got = model(np.float32([-np.inf, -1e30, -1e3, -1, 1, 1e3, 1e30, np.inf])[:, None].repeat(300, 1))
    assert (np.diff(got, axis=0) >= 0).all() and (got[2] < got[3]).all() and (got[4] < got[5]).all()
    np.testing.assert_array_equal(got[[0, -1]], got[[2, -3]])
    np.testing.assert_array_equal(model(np.full((1, 300), np.nan)), got[:1])


@pytest.mark.parametrize("depth", [1, 3, 4096, 70_000])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_no_sum_overflows_when_every_term_is_the_greatest(dtype, depth):
    graph = dense(np.float32([1, -1, 0, 1e-20]) * np.ones((depth, 1), np.float32))
    x = np.float32([[1], [-1]]).repeat(depth, 1)
    np.testing.assert_allclose(gk.compile(graph, amp=dtype)(x), x[:, :1] * depth * [1, -1, 0, 1e-20], rtol=0.01)


def test_outlier_channels_do_not_drown_the_others():
    w, spread, offset = normal(128, 64), np.ones(128, np.float32), np.zeros(128, np.float32)
    spread[5], offset[9], w[5], w[9] = 100, 300, w[5] / 100, w[9] / 300
    *samples, x = (normal(64, 128) * spread + offset for _ in range(9))
    amp = gk.Amp("int8", samples=[{"x": sample} for sample in samples], tolerance=1)
    blind, informed = (error_of(gk.compile(dense(w), amp=given), dense(w), x) for given in ("int8", amp))
    assert informed < 0.02 and blind > 0.3


def test_a_channel_that_the_samples_left_quiet_is_not_clamped():
    def sparse(channel):
        x = np.abs(normal(4, 64)) / 100
        x[:, channel] = 5
        return x

    graph = dense(normal(64, 32))
    model = gk.compile(graph, amp=gk.Amp("int8", samples=[{"x": sparse(n)} for n in range(8)], tolerance=0.05))
    assert precisions(model) == ["int8-calibrated"] and error_of(model, graph, sparse(40)) < 0.05


@pytest.mark.parametrize(("low", "high", "then"), [(-1.0, 3.0, "Identity"), (0.0, 6.0, "Relu6"), (0.0, 255.0, "Relu")])
def test_fake_quantisation_keeps_its_trained_ranges(low, high, then):
    g = Graph()
    x = g.placeholder("x", [None, 6, 6, 4])
    parts = [g.op("FakeQuantWithMinMaxArgs", part, min=low, max=high) for part in (x, g.op("Neg", x))]
    x = g.op(then, g.op("ConcatV2", parts, g.const(3, np.int32)))
    w = g.op("FakeQuantWithMinMaxArgs", g.const(normal(3, 3, 8, 8)), min=-5.0, max=5.0, narrow_range=True)
    x = g.op("MaxPool", x, ksize=(1, 2, 2, 1), strides=(1, 1, 1, 1), padding="SAME")
    g.op("Conv2D", x, w, strides=(1, 1, 1, 1), padding="SAME")
    model = gk.compile(g.proto, amp="int8")
    assert "accumulate = i32" in model.ir("loop")
    assert error_of(model, g.proto, 2 * normal(2, 6, 6, 4)) < 1e-6


def test_lists_scopes_and_weights_that_are_not_constant():
    graph = dense(normal(8, 8), normal(8, 8))
    assert len(precisions(gk.compile(graph, amp=gk.Amp("int8", keep_float32="layer0")))) == 1
    with pytest.warns(UserWarning, match="converted nothing to int8: it has no float32 op of the allow list"):
        gk.compile(graph, amp=gk.Amp("int8", deny="MatMul"))
    with pytest.warns(UserWarning, match="its weights are not finite"):
        gk.compile(dense(np.full((4, 4), np.inf)), amp="int16")
    g = Graph()
    g.op("MatMul", x := g.placeholder("x", [4, 4]), x)
    with pytest.warns(UserWarning, match="its weights are not constant"):
        assert not precisions(gk.compile(g.proto, amp="int8"))


def test_a_session_and_a_traced_function():
    w, x = normal(16, 8), normal(3, 16)
    with gk.Session(dense(w), amp="int8") as session:
        got = session.run("layer0:0", {"x": x})
    assert 1e-4 < relative_error(got, x @ w) < 0.02
    np.testing.assert_array_equal(gk.function(lambda x: gk.ops.matmul(x, w), amp="int8")(x), got)


def sensitive_last_layer():
    """It takes the difference of nearly equal columns."""
    half = normal(96, 48)
    return dense(normal(96, 96), np.hstack([half, half + normal(96, 48) / 30]), np.vstack([np.eye(48), -np.eye(48)]),
                 between="Identity")  # fmt: skip


@pytest.mark.parametrize("mode", ["int8", "auto"])
def test_the_guard_gives_up_only_the_layers_that_spoil_the_result(mode):
    graph, samples = sensitive_last_layer(), samples_of(200, 96)
    model = gk.compile(graph, amp=gk.Amp(mode, samples=samples, tolerance=0.03))
    chosen = precisions(model)
    assert len(chosen) == 1 if mode == "int8" else len(chosen) == 3
    assert (
        error_of(model, graph, normal(200, 96)) < 0.03 < error_of(gk.compile(graph, amp="int8"), graph, samples[0]["x"])
    )


def test_auto_stays_float32_with_a_warning_if_nothing_is_within_tolerance_or_would_pay():
    graph, x = dense(normal(96, 96)), normal(200, 96)
    with pytest.warns(UserWarning, match="the model stays float32.*the guard found it unsafe"):
        model = gk.compile(graph, amp=gk.Amp("auto", samples=samples_of(200, 96), tolerance=0))
    np.testing.assert_array_equal(model(x), gk.compile(graph)(x))
    with pytest.warns(UserWarning, match="the model stays float32.*no other precision would pay"):
        gk.compile(dense(normal(4, 4)), amp=gk.Amp("auto", samples=samples_of(1, 4)))


def test_auto_is_checked_on_a_sample_that_it_was_not_fitted_to():
    graph, samples = dense(normal(256, 256)), samples_of(200, 256, count=4)
    assert precisions(gk.compile(graph, amp=gk.Amp("auto", samples=samples))) == ["int16-calibrated"]
    samples[3]["x"] *= 10
    model = gk.compile(graph, amp=gk.Amp("auto", samples=samples))
    assert precisions(model) == ["int16"] and error_of(model, graph, samples[3]["x"]) < 0.01


def test_auto_takes_a_rank_from_the_samples():
    g = Graph()
    g.op("BatchMatMulV2", g.placeholder("x"), g.const(normal(96, 96)))
    model = gk.compile(g.proto, amp=gk.Amp("auto", samples=samples_of(2, 100, 96)))
    assert 0 < error_of(model, g.proto, normal(100, 96)) < 0.01


def test_samples_with_unknown_channels_or_a_batched_function():
    g = Graph()
    g.op("Conv2D", g.placeholder("x", [None] * 4), g.const(normal(3, 3, 2, 8)), strides=(1, 1, 1, 1), padding="SAME")
    model = gk.compile(g.proto, amp=gk.Amp("int16", samples=samples_of(1, 6, 6, 2)))
    assert 0 < error_of(model, g.proto, normal(1, 6, 6, 2)) < 0.01
    assert error_of(model, g.proto, normal(1, 6, 6, 4)) < 1e-6  # two groups, which are another product
    g, w = Graph(), normal(8, 8)
    x = g.op("MatMul", g.placeholder("x", [None, 8]), g.const(w))
    g.op("Identity", g.batch_function(lambda f, x: f.op("MatMul", x, f.const(w)), [x]))
    model = gk.compile(g.proto, amp=gk.Amp("int16", samples=samples_of(4, 8)))
    assert 0 < error_of(model, g.proto, normal(3, 8)) < 0.01


@pytest.mark.parametrize("count", [1, 2, 3])
def test_auto_with_few_single_rows_is_not_flattered_by_them(count):
    graph = dense(normal(1024, 1024))
    model = gk.compile(graph, amp=gk.Amp("auto", samples=samples_of(1, 1024, count=count), tolerance=0.005))
    assert 0 < error_of(model, graph, normal(20, 1024)) < 0.005


@pytest.mark.parametrize("samples", [[{"x": normal(1, 64)}] * 4, [{"x": np.zeros((n, 64))} for n in range(1, 5)]])
def test_samples_that_do_not_vary_fix_no_range(samples):
    assert precisions(gk.compile(dense(normal(64, 8)), amp=gk.Amp("int8", samples=samples, tolerance=0.1))) == ["int8"]


def test_a_function_that_is_called_from_two_places_gets_no_ranges():
    g, w = Graph(), normal(64, 8)
    layer = g.function("layer", [np.float32], lambda f, x: f.op("MatMul", x, f.const(w)))
    x = g.placeholder("x", [None, 64])
    for name, given in (("large", g.op("AddV2", x, g.const(1000))), ("small", x)):
        g.op("PartitionedCall", [given], f=layer, Tout=(x.dtype,), name=name)
    model = gk.compile(g.proto, outputs=["large", "small"], amp=gk.Amp("int8", samples=samples_of(40, 64), tolerance=1))
    x = normal(5, 64)
    assert relative_error(model(x)[1], x @ w) < 0.02


def test_auto_on_a_model_with_state():
    g = Graph()
    total = g.resource_variable("total", np.zeros((200, 96)))
    y = g.op("AddV2", g.op("MatMul", g.placeholder("x", [200, 96]), g.const(w := normal(96, 96))), g.read(total))
    g.op("Identity", y, name="y", after=[g.op("AssignVariableOp", total, y)])
    amp = gk.Amp("auto", samples=samples_of(200, 96), tolerance=1e-3)
    model = gk.compile(g.proto, outputs=["y"], init=["total/init"], amp=amp)
    x = normal(200, 96)
    assert precisions(model) and relative_error(model(x), x @ w) < 1e-3


def test_another_amp_replaces_an_earlier_one():
    marked = gk.compile(dense(normal(8, 8), normal(8, 8)), amp="int8").ir("tf")
    assert not precisions(gk.compile(marked, amp="bfloat16", target="reference"))


def test_weights_on_the_left_and_under_a_vectorised_map():
    w, x = normal(16, 16), normal(5, 16, 16)
    on_the_left = gk.function(lambda x: gk.ops.matmul(w, x), amp="int8")
    mapped = gk.function(lambda x: gk.vectorized_map(lambda row: gk.ops.matmul(row, w), x), amp="int8")
    assert 1e-4 < relative_error(on_the_left(x[0]), w @ x[0]) < 0.02
    assert 1e-4 < relative_error(mapped(x), x @ w) < 0.02


def test_auto_narrows_tables_with_the_other_weights():
    graph, feeds = gpu_models.embedding()
    amp = gk.Amp("auto", samples=[feeds], weights_only=True, tolerance=0.05)
    assert precisions(gk.compile(graph, outputs=["out"], amp=amp))[0] == "int8-weights"


@pytest.mark.parametrize("function", ["Erf", "Erfc"])
def test_the_short_error_function_keeps_a_gelus_tails(function):
    g = Graph()
    x = g.placeholder("x", [None, 1])
    gate = g.op(function, g.op("Mul", x, g.const(0.5**0.5 * (1 if function == "Erf" else -1))))
    gate = g.op("AddV2", gate, g.const(1)) if function == "Erf" else gate
    g.op("MatMul", g.op("Mul", x, gate), g.const([[0.5]]))
    x = np.float32([-1e9, -1e4, -5, *np.linspace(-4.5, 4.5, 2001), 1e4])[:, None]
    model = gk.compile(g.proto, amp="int16")
    got, want = model(x), gk.compile(g.proto)(x)
    assert "erf" not in model.ir("loop") and not got[:3].any()
    assert (np.abs(got - want) <= np.abs(x) * 2.1e-5).all()


def test_a_metric_takes_the_place_of_the_relative_error():
    def changed_class(found, expected):
        return np.mean(found[0].argmax(1) != expected[0].argmax(1))

    graph, samples = dense(normal(32, 4)), samples_of(100, 32)
    assert precisions(gk.compile(graph, amp=gk.Amp("int8", samples=samples, metric=changed_class, tolerance=0.05)))
    with pytest.warns(UserWarning, match="the guard found it unsafe"):
        gk.compile(graph, amp=gk.Amp("int8", samples=samples, metric=lambda a, b: (a[0] != b[0]).any(), tolerance=0.5))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: "auto", "'auto' measures the error, so it needs samples"),
        (lambda: gk.Amp("int16", weights_only=True), "weights_only is for 'int8', .* not for 'int16'"),
        (lambda: gk.Amp("int8", weights_only="yes"), "weights_only must be True or False"),
        (lambda: gk.Amp("int8", metric=min), "metric must be a function .* needs samples"),
        (lambda: gk.Amp("auto", samples=[{"x": normal(1, 8)}, {"x": normal(1, 9)}]), "sample 1 .* does not fit"),
        (lambda: gk.Amp("int8", samples=samples_of(1, 8), metric=lambda *_: 1.0), "for an agreement, give 1 minus"),
        (lambda: gk.Amp("int8", samples=samples_of(1, 8), metric=lambda a, _: a[0]), "metric must give one number"),
    ],
)
def test_bad_options(make, words):
    with pytest.raises(gk.errors.InvalidArgumentError, match=words):
        gk.compile(dense(normal(8, 8)), amp=make())


@pytest.mark.parametrize("is_large", [False, True])
def test_the_choice_is_stored_and_is_made_only_once(is_large, tmp_path, monkeypatch):
    def metric(found, expected):
        calls.append(1)
        return relative_error(found[0], expected[0])

    monkeypatch.setattr(_build, "_LARGEST_KEPT_BYTES", 0 if is_large else 1 << 30)
    (tmp_path / "m.pb").write_bytes(dense(normal(96, 96), normal(96, 96)).SerializeToString())
    calls, x = [], normal(7, 96)
    model = gk.compile(tmp_path / "m.pb", amp=gk.Amp("int8", samples=samples_of(50, 96), tolerance=0.1, metric=metric))
    calls.clear()
    model.save(tmp_path / "m.kiln")
    copies = [gk.load(tmp_path / "m.kiln"), pickle.loads(pickle.dumps(model))]
    for copy in (*copies, gk.compile(tmp_path / "m.kiln", target="reference")):
        np.testing.assert_array_equal(copy(x), model(x))
    assert precisions(model) == ["int8-calibrated"] * 2 and not calls


def test_the_commands_with_auto(tmp_path, monkeypatch):
    def run(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.exit_code, result.output

    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pb").write_bytes(dense(normal(96, 96), normal(96, 1) * np.inf).SerializeToString())
    for number in range(4):
        np.savez(f"s{number}.npz", x=normal(200, 96))
    flags = ["m.pb", "--amp", "auto", *(f"--amp-sample=s{number}.npz" for number in range(4))]
    _, report = run("inspect", *flags, "--output", "layer0")
    assert re.search(r"int16-calibrated +MatMul +the fastest, at about [\d.]+x float32 +layer0", report)
    assert run("translate", *flags, "--output-arrays", "layer0", "-o", "q.pb")[0] == 0
    assert precisions(gk.compile("q.pb", outputs=["layer0"])) == ["int16-calibrated"]
    _, report = run("inspect", "m.pb", "--amp", "int8", "--amp-weights-only")
    assert re.search(r"int8-weights +MatMul .*layer0\n.*\n +float32 +MatMul +its weights are not finite", report)
    assert run("run", "m.pb", "--amp", "auto")[0] == run("run", "m.pb", "--amp-weights-only")[0] == 2


def test_a_chain_ten_times_the_usual_depth():
    graph = dense(*(np.linalg.qr(normal(16, 16))[0] for _ in range(500)), between="Identity")
    assert 0 < error_of(gk.compile(graph, amp="int16", target="reference"), graph, normal(3, 16)) < 0.01
