"""The CPU's kernel for suppression, the loop that a GPU runs and NumPy all keep the same boxes."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.prim.suppression import SUPPRESS, suppress_in_loop
from graphkiln.ir import dims
from support.programs import ISAS, assert_agrees, assert_same, build, no_host, type_of, use_isa


def draw(seed, length):
    """Corners on a coarse grid, so that boxes are flat, flipped or equal, and overlaps land on the limit."""
    rng = np.random.default_rng(seed)
    boxes, scores = rng.integers(0, 7, (2, length, 4)), rng.integers(-9, 9, (2, 3, length))
    odd = [np.nan, np.inf, -np.inf, -0.0]
    spoiled = (np.where(rng.random(x.shape) < seed % 2 / 20, rng.choice(odd, x.shape), x) for x in (boxes, scores))
    return [x.astype(np.float32) for x in (*spoiled, np.array((0.5, 0.25, 0, 1)[seed % 4]))]


@pytest.mark.parametrize("seed", range(6))
def test_random_boxes(seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    calls = [draw(seed, length) for length in ((300,) if seed < 2 else (300, 64, 1, 0))]
    boxes, scores, limit = calls[0]
    images, _, length = (ranked := type_of(scores, [] if seed < 2 else [0, 2])).shape
    types = type(ranked)((images, length, 4), ranked.dtype), ranked, limit
    count = dims.minimum(length, 50)
    function = build(lambda b, *xs: b.emit(SUPPRESS, *xs, count=count), *types)
    executable = assert_agrees(function, *calls)
    loop = ReferenceExecutable(build(lambda b, *xs: suppress_in_loop(b, *xs, count=count), *types), no_host)
    assert_same(loop.run(boxes, scores, limit)[0], executable.run(boxes, scores, limit)[0])


def test_more_boxes_are_kept_than_the_stack_holds():
    starts = np.tile(np.arange(2500, dtype=np.float32), 2)
    boxes = np.stack([starts, starts, starts + 1, starts + 1], 1)[None]
    arguments = [boxes, np.zeros((1, 1, 5000), np.float32), np.array(0.5, np.float32)]
    executable = assert_agrees(build(lambda b, *xs: b.emit(SUPPRESS, *xs, count=2600), *arguments))
    assert executable.run(*arguments)[0].ravel().tolist() == [*range(2500), *[-1] * 100]


@pytest.mark.parametrize("target", ["cpu", "ptx-sim"])
def test_mapped_over_images_and_exported(target):
    boxes, scores, _ = draw(0, 20)

    def one(pair):
        return gk.ops.image.non_max_suppression_padded(*pair, 6, 0.2345, pad_to_max_output_size=True)[0]

    mapped = gk.function(lambda *pair: gk.vectorized_map(one, pair))
    wanted = SUPPRESS.evaluate(boxes, scores[:, :1], np.float32(0.2345), count=6)[:, 0].clip(0)
    assert_same(np.asarray(mapped(boxes, scores[:, 0])), wanted)
    graph = mapped.get_concrete_function(boxes, scores[:, 0]).graph
    assert_same(gk.compile(graph, target=target)(boxes, scores[:, 0]), wanted)
