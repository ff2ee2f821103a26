"""Text of the loop level, from any point of any pipeline, gives the right answer or a clear error."""

import itertools
import random
import re

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors, ir
from support.programs import use_isa

W = np.arange(96, dtype=np.float32).reshape(8, 12)
X = np.random.default_rng(0).integers(-4, 5, (8, 8)).astype(np.float32)
PRODUCT = f"""
func.func @main(%x: tensor<8x8xf32>) -> tensor<8x12xf32> {{
  %w = "tf.Const"() {{value = dense<{W.tolist()}> : tensor<8x12xf32>}} : () -> tensor<8x12xf32>
  %0 = "tf.MatMul"(%x, %w) : (tensor<8x8xf32>, tensor<8x12xf32>) -> tensor<8x12xf32>
  return %0 : tensor<8x12xf32>
}}"""
FOR_NEON = "pack-weights{vector-bytes=16 panel-vectors=4},fuse,plan-buffers"
GPU = "target-gpu{arch=sm_80}"
ON_GPU = {"target": "ptx-sim", "arch": "sm_80"}


def lowered(pipeline, text=PRODUCT):
    ir.run_passes(module := ir.parse_module(text), f"tf-to-prim,{pipeline}", verify_each=True)
    return ir.print_module(module)


def without_target(text):
    return re.sub(r"module attributes .*", "module {", text)


@pytest.mark.parametrize(
    ("pipeline", "options"),
    [
        ("cpu-kernels", {}),
        ("cpu-kernels,cpu-kernels", {}),
        ("target-cpu,pack-weights", {}),
        ("target-cpu,pack-weights,fuse", {}),
        ("target-cpu,pack-weights{panel-vectors=1},fuse,plan-buffers", {}),
        ("fuse", {}),
        (f"{GPU},gpu-kernels", ON_GPU),
        ("tile-contractions,fuse,plan-buffers", ON_GPU),
    ],
)
def test_the_compiler_does_the_steps_that_are_left(pipeline, options):
    text = lowered(pipeline)
    for model in (gk.compile(text, **options), gk.compile(text, target="reference")):
        np.testing.assert_array_equal(model(X), X @ W)


@pytest.mark.parametrize(
    ("options", "arch", "width"),
    [
        ("", "avx2", 16),
        ("panel-vectors=1", "avx2", 8),
        ("vector-bytes=64", "avx512", 16),
        ("vector-bytes=16 panel-vectors=1", "baseline", 4),
        ("vector-bytes=16 panel-vectors=4", "neon", 12),
    ],
)
def test_packing_records_the_target_that_its_options_describe(options, arch, width):
    text = lowered(f"pack-weights{{{options}}},cpu-kernels")
    assert f'arch = "{arch}"' in text and f"x8x{width}xf32>" in text
    np.testing.assert_array_equal(gk.compile(text, target="reference")(X), X @ W)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("pack-weights{vector-bytes=2}", "no target has vectors of 2 bytes"),
        ("pack-weights{panel-vectors=-1}", "panel-vectors must be from 1 to 7 for avx2"),
        ("pack-weights{panel-vectors=8}", "panel-vectors must be from 1 to 7 for avx2"),
        ("target-cpu{arch=avx2},pack-weights{vector-bytes=16}", "vector-bytes must be 32 for avx2"),
        ("tile-contractions,pack-weights", "loop.tiled_dot is for a GPU"),
        ("target-cpu,count-iterations", "needs IR for a GPU"),
        ("target-gpu,shorten-sorts", "needs IR for a CPU"),
        ("gpu-kernels,plan-buffers{borrow}", "needs IR for a CPU"),
    ],
)
def test_a_pass_refuses_what_its_target_could_not_run(pipeline, message):
    with pytest.raises(errors.InvalidArgumentError, match=re.escape(message)):
        lowered(pipeline)


def test_panels_for_other_vectors_are_refused_even_with_no_target_recorded(monkeypatch):
    use_isa(monkeypatch, "avx2")
    with pytest.raises(errors.InvalidArgumentError, match=r"made for .*neon"):
        gk.compile(lowered(FOR_NEON))
    with pytest.raises(errors.InvalidArgumentError, match="panels 12 wide do not suit avx2"):
        gk.compile(without_target(lowered(FOR_NEON)))


@pytest.mark.parametrize(
    ("pipeline", "options", "message"),
    [("tile-contractions,fuse", {}, "loop.tiled_dot is for a GPU"), (FOR_NEON, ON_GPU, "loop.matmul is for a CPU")],
)
def test_so_are_the_operations_of_another_device(pipeline, options, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        gk.compile(without_target(lowered(pipeline)), **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"loop.matmul"', '"prim.negg"', "there is no operation prim.negg"),
        ('[["result", 0]]', '[["nonsense", -5]]', "a place in loop.buffers is one of"),
        ("tile = [", "tiles = [", "has no field 'tiles'"),
    ],
)
def test_compiling_verifies_the_text(old, new, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        gk.compile(lowered("cpu-kernels").replace(old, new))


@pytest.mark.parametrize("options", [{}, ON_GPU], ids=["cpu", "gpu"])
def test_a_convolution_may_have_a_mark(options):
    x, w, y = "tensor<1x4x8xf32>", "tensor<2x8x3xf32>", "tensor<1x3x3xf32>"
    attrs = "dilations = [1], groups = 1, loop.apart, low = [0], size = [3], strides = [1]"
    text = f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %0 = "prim.conv"(%x, %w) {{{attrs}}} : ({x}, {w}) -> {y}
      return %0 : {y}
    }}"""
    image, filters = X[None, :4], W[:4].reshape(2, 8, 3)
    want = image[:, :3] @ filters[0] + image[:, 1:] @ filters[1]
    np.testing.assert_array_equal(gk.compile(text, **options)(image, filters), want)


def test_no_order_of_the_passes_leaves_invalid_ir():
    passes = ["target-cpu", GPU, "pack-weights", "tile-contractions", "fuse", "schedule", "plan-buffers", "cpu-kernels"]
    accepted = 0
    for order in random.Random(0).sample(list(itertools.product(passes, repeat=3)), 80):
        try:
            text = lowered(",".join(order))
        except errors.InvalidArgumentError:
            continue
        np.testing.assert_array_equal(gk.compile(text, target="reference")(X), X @ W)
        accepted += 1
    assert accepted >= 10
