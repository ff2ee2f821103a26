"""Each mode of mixed precision from end to end."""

import re

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._precision.trials import relative_error
from support import gpu_models
from support.gpu import kernels_of

MODELS = pytest.mark.parametrize("make", [gpu_models.separable, gpu_models.repeated_mlp, gpu_models.embedding])
MODES = {
    "int8": (gk.Amp("int8"), "i8_mma"),
    "int16": (gk.Amp("int16"), "gemm_i16_fma"),
    "int8 weights": (gk.Amp("int8", weights_only=True), "gemm_f32xi8_fma"),
    "float16 weights": (gk.Amp("float16", weights_only=True), "gemm_f32xf16_fma"),
    "bfloat16 weights": (gk.Amp("bfloat16", weights_only=True), "gemm_f32xbf16_fma"),
}


def answer(graph, feeds, target, amp=None):
    """With the model."""
    model = gk.compile(graph, outputs=["out"], target=target, amp=amp)
    return model.run(feeds)[0], model


def products_of(model):
    """Their names, without the tiles."""
    return [re.sub(r"_\d+x\d+_", "_", kernel) for kernel in kernels_of(model._executable) if kernel.startswith("gemm")]


def shuffled(feeds, count=4):
    numbers = np.random.default_rng(1)
    return [{name: numbers.permuted(x) for name, x in feeds.items()} for _ in range(count)]


@MODELS
@pytest.mark.sampled(2)
@pytest.mark.parametrize("mode", MODES)
def test_a_mode_gives_the_references_answer(target, make, mode):
    (graph, feeds), (amp, ending) = make(), MODES[mode]
    (got, model), (want, _) = (answer(graph, feeds, where, amp) for where in (target, "reference"))
    assert relative_error(got, want) < 1e-6 < relative_error(got, answer(graph, feeds, "reference")[0])
    assert {kernel.endswith(ending) for kernel in products_of(model)} == {True}


@pytest.mark.parametrize(
    ("make", "mode"),
    [(gpu_models.separable, "int8"), (gpu_models.embedding, "int8"), (gpu_models.repeated_mlp, "auto")],
)
def test_samples_give_fixed_scales_within_the_tolerance(target, make, mode):
    graph, feeds = make()
    amp = gk.Amp(mode, samples=[feeds, *shuffled(feeds)], tolerance=0.05)
    got, model = answer(graph, feeds, target, amp)
    assert 0 < relative_error(got, answer(graph, feeds, "reference")[0]) < amp.tolerance
    assert any(kernel.endswith("i8_mma") for kernel in products_of(model))
    if mode == "int8":  # "auto" chooses for each target
        assert relative_error(got, answer(graph, feeds, "reference", amp)[0]) < 1e-6


@pytest.mark.parametrize(("dtype", "share"), [("int8", 0.35), ("float16", 0.6)])
def test_a_table_stays_narrow_on_the_device(target, dtype, share):
    graph, _ = gpu_models.embedding()
    narrow, wide = (
        gk.compile(graph, outputs=["out"], target=target, amp=amp)._executable.plan.weight_bytes
        for amp in (gk.Amp(dtype, weights_only=True), None)
    )
    assert narrow < share * wide


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_row_that_is_not_finite_spoils_only_itself(target, poison):
    graph, feeds = gpu_models.matmul(np.float32, 5, 32, 8)
    feeds["x"][1, 3], feeds["x"][2] = poison, 0
    got, _ = answer(graph, feeds, target, "int8")
    assert np.isfinite(got).sum(1).tolist() == [8, 0, 8, 8, 8] and not got[2].any()
