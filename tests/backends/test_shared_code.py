"""Wide graphs, whose kernels, parts and entry steps share their code."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from graphkiln.ir.pass_manager import PASSES

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def tables_for_graphs_of_these_sizes(monkeypatch):
    monkeypatch.setattr("graphkiln.passes.loop.cpu.tuning.MOST_OPS_INLINE", 100)


def compiled(function, *shapes, dtypes=(), target="cpu"):
    specs = [gk.TensorSpec(shape, dtypes[i] if dtypes else np.float32) for i, shape in enumerate(shapes)]
    return gk.compile(gk.function(function).get_concrete_function(*specs).as_graph_def(), target=target)


def functions_in(model):
    return model.ir("llvm").count("\ndefine ")


def scaled_columns(*columns):
    return ops.concat([(x - i) * 0.5 for i, x in enumerate(columns)], 1)


def test_more_inputs_need_no_more_code():
    few, many = (compiled(scaled_columns, *[[None, None]] * count) for count in (120, 300))
    assert functions_in(many) == functions_in(few) < 50
    columns = [rng.random((3, i % 4), np.float32) for i in range(300)]
    np.testing.assert_array_equal(many(*columns), np.hstack([(x - i) * 0.5 for i, x in enumerate(columns)]))


def test_an_error_in_a_shared_step_has_its_own_numbers():
    model = compiled(scaled_columns, *[[None, 1]] * 200)
    columns = [np.zeros((7 if i == 150 else 3, 1), np.float32) for i in range(200)]
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"\b3\b.*\b7\b"):
        model(*columns)


def test_a_split_with_many_fed_sizes():
    model = compiled(lambda x, sizes: ops.split(x, sizes, num=120), [None, 2], [120], dtypes=[np.float32, np.int32])
    sizes = rng.integers(0, 4, 120, np.int32)
    x = rng.random((sizes.sum(), 2), np.float32)
    parts = model(x, np.where(np.arange(120) == 77, -1, sizes))
    for got, want in zip(parts, np.split(x, sizes.cumsum()[:-1]), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("target", ["cpu", "ptx-sim"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.uint32, np.int64])
def test_constants_that_become_parameters_keep_their_bits(target, dtype):
    is_float = np.issubdtype(dtype, np.floating)
    ends = np.finfo(dtype) if is_float else np.iinfo(dtype)
    factors = np.array([2, 3, 5, 6, 7, 9, ends.min, ends.max, *([-0.0, np.inf, np.nan] if is_float else [])], dtype)
    x = np.arange(20).astype(dtype) % 2

    def products(x):
        return [x[i : i + 4] * factor for i, factor in enumerate(factors)]

    with np.errstate(invalid="ignore"):
        wanted = products(x)
    for got, want in zip(compiled(products, [20], dtypes=[dtype], target=target)(x), wanted, strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_tables_of_different_heights_keep_their_own_bounds():
    tables = [rng.random((10 + i, 3), np.float32) for i in range(12)]
    model = compiled(lambda ids: [ops.gather(t, ids + i) for i, t in enumerate(tables)], [None], dtypes=[np.int32])
    for i, (got, table) in enumerate(zip(model(np.int32([0, 9])), tables, strict=True)):
        np.testing.assert_array_equal(got, table[[i, 9 + i]])


def test_a_kernel_whose_shape_has_simplified_past_its_operands():
    """The tiles of a strided image are `(n + 7) // 8`, in which the image's own `(n + 1) // 2` no longer appears."""
    weights = rng.standard_normal((3, 3, 192, 192), np.float32) / 40

    def layer(x):
        return ops.nn.conv2d(ops.nn.max_pool2d(x, 2, 2, "SAME"), weights, 1, "SAME")

    model, reference = (compiled(layer, [1, None, None, 192], target=target) for target in ("cpu", "reference"))
    assert "loop.winograd_input" in model.ir("loop")
    x = rng.standard_normal((1, 17, 22, 192), np.float32)
    np.testing.assert_allclose(model(x), reference(x), atol=1e-4)


def test_suppression_for_each_of_many_classes():
    """Each class adds a `min` to the number of boxes, as in the Object Detection API's graphs."""

    def best_of(boxes, scores):
        rows = ops.where(scores > 0.5)[:, 0]
        scores, most = ops.gather(scores, rows), ops.minimum(5, ops.size(rows))
        picked = ops.image.non_max_suppression(ops.gather(boxes, rows), scores, most)
        return ops.gather(scores, ops.pad(picked, [[0, most - ops.size(picked)]]))

    def detect(boxes, scores):
        joined = ops.concat([best_of(boxes, row) for row in ops.unstack(scores)], 0)
        return ops.top_k(joined, ops.size(joined))[0]

    boxes = np.float32([[i, 0, i + 1, 1] for i in range(9)])
    scores = rng.random((40, 9), np.float32)
    best = np.sort(scores)[:, -5:]
    np.testing.assert_array_equal(compiled(detect, [None, 4], [40, None])(boxes, scores), -np.sort(-best[best > 0.5]))


def dense_block(layers):
    """Each layer scales all the channels so far, narrows them, and adds 32 of its own, as in a DenseNet.

    The widths fill vectors of any size. A product whose rows are paired to fill them has code of its own.
    """
    numbers = np.random.default_rng(1)

    def block(x):
        for _ in range(layers):
            scale, narrow, grow = (
                numbers.standard_normal(shape, np.float32) / 8
                for shape in [x.shape[-1], (1, 1, x.shape[-1], 48), (3, 3, 48, 32)]
            )
            hidden = ops.nn.relu(ops.nn.conv2d(ops.nn.relu(x * scale + 0.5), narrow, 1, "SAME"))
            x = ops.concat([x, ops.nn.conv2d(hidden, grow, 1, "SAME")], 3)
        return x

    return block


@pytest.mark.parametrize("batch", [2, None])
def test_layers_that_differ_in_their_channels_share_code(batch):
    few, many = (compiled(dense_block(layers), [batch, 5, 3, 288]) for layers in (5, 7))
    assert functions_in(many) == functions_in(few)
    x = rng.standard_normal((2, 5, 3, 288), np.float32)
    np.testing.assert_allclose(many(x), compiled(dense_block(7), x.shape, target="reference")(x), atol=1e-4)


def test_channels_are_not_taken_for_another_extent_of_the_same_size():
    column = np.arange(128, dtype=np.float32)[:, None]

    def scaled(*matrices):
        return [x * column + np.arange(x.shape[1], dtype=np.float32) for x in matrices]

    def products(*matrices):
        return [
            x @ np.triu(np.ones((x.shape[1], 128), np.float32)) + np.arange(128, dtype=np.float32) for x in matrices
        ]

    matrices = [rng.integers(-3, 4, (128, n)).astype(np.float32) for n in (128, 160, 192, 224, 256)]
    for function in (scaled, products):
        model, reference = (compiled(function, *(x.shape for x in matrices), target=t) for t in ("cpu", "reference"))
        assert functions_in(model) < 2 * len(matrices)
        for got, want in zip(model(*matrices), reference(*matrices), strict=True):
            np.testing.assert_array_equal(got, want)


def test_an_edited_schedule_that_needs_the_depth_gets_it():
    weights = [rng.integers(-3, 4, (n, 64)).astype(np.float32) for n in range(128, 257, 32)]
    xs = [rng.integers(-3, 4, (30, len(w))).astype(np.float32) for w in weights]

    @gk.ir.register_pass("test-epilogues-on-the-registers")
    def edit(module):
        for op in module.walk():
            if op.attrs.get("loop.schedule", {}).get("kind") == "gemm":
                op.attrs["loop.schedule"] = op.attrs["loop.schedule"] | {"epilogue": "registers", "depth_step": 256}

    graph = gk.function(lambda *xs: [x @ w for x, w in zip(xs, weights)]).get_concrete_function(*xs).as_graph_def()
    try:
        model = gk.compile(graph, passes={"loop": "test-epilogues-on-the-registers"})
    finally:
        del PASSES["test-epilogues-on-the-registers"]
    assert model.ir("loop").count('"registers"') == 5
    for got, x, w in zip(model(*xs), xs, weights, strict=True):
        np.testing.assert_array_equal(got, x @ w)
