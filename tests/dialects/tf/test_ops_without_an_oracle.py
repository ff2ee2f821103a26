"""Ops for which TensorFlow no longer has a CPU kernel, or never had, against their definitions."""

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.compare import assert_close
from support.op_draws.graphs import add_draw

D = Dice("", 0)


def run(op_type, *operands, target="reference", **attrs):
    graph, feeds = Graph(), {}
    graph.proto.versions.producer = 1  # before any op was removed

    def tensor(operand):
        if isinstance(operand, Fixed):
            return graph.const(operand.array, operand.array.dtype)
        array = feeds[name := f"x{len(feeds)}"] = np.asarray(operand)
        return graph.placeholder(name, array.shape, array.dtype)

    outputs = [result.name for result in add_draw(graph, op_type, operands, attrs, tensor)]
    return gk.compile(graph.proto, inputs=list(feeds), outputs=outputs, target=target).run(feeds)


def test_gather_tree_follows_parents_and_stops_at_the_end_token():
    tokens = np.int32([[[1, 2, 3]], [[4, 9, 6]], [[7, 8, 5]], [[1, 1, 1]]])
    parents = np.int32([[[0, 0, 0]], [[2, 0, 1]], [[2, 1, 0]], [[0, 0, 0]]])
    (beams,) = run("Addons>GatherTree", tokens, parents, np.int32([3]), np.int32(9), target="cpu")
    assert beams[:, 0].T.tolist() == [[2, 6, 7, 9], [1, 9, 9, 9], [3, 4, 5, 9]]
    with pytest.raises(gk.errors.InvalidArgumentError, match="invalid parent id 4"):
        run("GatherTree", tokens, parents * 2, np.int32([3]), np.int32(9))


def test_components_join_equal_neighbours_but_not_corners():
    image = np.int32([[[1, 0, 1, 2], [1, 0, 1, 2], [1, 1, 1, 0], [0, 0, 0, 1]]] * 2)
    first = np.array([[1, 0, 1, 4], [1, 0, 1, 4], [1, 1, 1, 0], [0, 0, 0, 16]])
    assert_close(*run("ImageConnectedComponents", image, target="cpu"), np.stack([first, first + 16 * (first > 0)]))


def test_resampler_and_its_gradient():
    def sampled(image, warp):
        x, y = (np.maximum(1 - abs(warp[..., axis, None] - np.arange(image.shape[2 - axis])), 0) for axis in (0, 1))
        return np.einsum("bpy,bpx,byxc->bpc", y, x, image)

    image, warp, dy = D.tensor([2, 3, 4, 2], "f8"), D.tensor([2, 30, 2], "f8", high=5), D.tensor([2, 30, 2], "f8")
    assert_close(*run("Resampler", image, warp), sampled(image, warp))
    steps = [D.like(x) * 1e-7 for x in (image, warp)]
    change = np.vdot(dy, sampled(image + steps[0], warp + steps[1]) - sampled(image, warp))
    assert sum(map(np.vdot, run("ResamplerGrad", image, warp, dy), steps)) == pytest.approx(change, rel=1e-5, abs=0)


def test_glimpse_noise_stays_in_the_range_of_its_image():
    image = D.tensor([2, 4, 4, 1], low=0, high=1) + np.float32([0, 10]).reshape(2, 1, 1, 1)
    for noise in ("uniform", "gaussian"):
        options = {"uniform_noise": False, "noise": noise}
        (seen,) = run("ExtractGlimpseV2", image, D.fixed([20, 20]), np.full((2, 2), 9, "f4"), **options)
        assert all(own.min() <= y.min() < y.mean() - 0.1 < y.max() <= own.max() + 1e-5 for own, y in zip(image, seen))


def test_ctc_loss_v2_has_its_blank_first():
    logits, rest = D.tensor([6, 1, 4]), (np.int64([[0, 0], [0, 1]]), np.int32([2, 0]), np.int32([5]))
    loss, slopes = run("CTCLoss", logits, *rest)
    got = run("CTCLossV2", np.roll(logits, 1, 2), rest[0], rest[1] + 1, rest[2])
    assert_close(got[0], loss)
    assert_close(got[1], np.roll(slopes, 1, 2))


def test_matrix_functions_of_a_matrix_without_enough_eigenvectors():
    basis = D.tensor([6, 6], "f8") + 4 * np.eye(6)
    x = basis @ (2 * np.eye(6) + np.eye(6, k=1)) @ np.linalg.inv(basis)
    (root,), (log,) = run("MatrixSquareRoot", x), run("MatrixLogarithm", x.astype(complex))
    assert_close(root @ root, x)
    assert_close(*run("MatrixExponential", log.real), x)
    assert np.isnan(run("MatrixSquareRoot", -np.eye(2))).all()


def test_eigenvectors():
    x = D.tensor([2, 4, 4], "f8")
    values, vectors = run("Eig", x, Tout=np.dtype(complex))
    assert_close(x @ vectors, vectors * values[:, None])
    (stacked,) = run("SelfAdjointEig", x := x[0] + x[0].T)
    assert_close(stacked[1:] * stacked[0] @ stacked[1:].T, x)


def test_a_singular_tridiagonal_system():
    diagonals, sides = np.float64([[1, 0], [1, 1], [0, 1]]), np.float64([[1], [2]])
    assert np.isnan(run("TridiagonalSolve", diagonals, sides)).all()
    (x,) = run("TridiagonalSolve", diagonals, sides, perturb_singular=True)
    assert_close(x / x[0], np.float64([[1], [-1]]))


def test_the_second_derivative_of_igamma_at_whole_numbers():
    def slope(function):
        return lambda a: gk.gradients([function(a)], [a])[0]

    a, first = np.float64([0.5, 3, 3, 2]), slope(lambda a: gk.ops.raw.Igamma(a, np.float64([0.2, 7, 2, 0])))
    first, second = (gk.function(function, target="reference") for function in (first, slope(first)))
    np.testing.assert_allclose(second(a), (first(a + 1e-5) - first(a - 1e-5)) / 2e-5, rtol=1e-6)


X, Z = D.tensor([4, 6, 2]), D.tensor([3, 5, 4], "complex64")
SIZES = D.fixed([6, 2]), D.fixed([2, 0])
MEAN, RED = X.mean((0, 1)), np.float32([[[1, 0, 0]]])
SWAP = np.float32([[0, 1, 0, 1, 0, 0, 0, 0]])
DEFINITIONS = [
    ("FFTND", [Z, *SIZES], {}, np.fft.fftn(Z, (6, 2), (2, 0))),
    ("IFFTND", [Z, *SIZES], {}, np.fft.ifftn(Z, (6, 2), (2, 0))),
    ("RFFTND", [X, *SIZES], {}, np.fft.rfftn(X, (6, 2), (2, 0))),
    ("IRFFTND", [Z, *SIZES], {}, np.fft.irfftn(Z, (6, 2), (2, 0))),
    ("TileGrad", [X, D.fixed([2, 3, 1])], {}, X.reshape(2, 2, 3, 2, 2).sum((0, 2))),
    ("ApproxTopK", [X], {"k": 2, "reduction_dimension": 1, "is_max_k": False}, np.sort(X, 1)[:, :2]),
    ("SegmentMinV2", [np.int32([5, 3]), np.int32([1, 1]), D.fixed(2)], {}, np.int32([2**31 - 1, 3])),
    ("Fill", [D.fixed([2]), np.float32([3])], {}, np.float32([3, 3])),
    ("AdjustContrast", [X, *np.float32([2, -1, 4])], {}, np.clip(2 * X - MEAN, -1, 4)),
    ("AdjustHsvInYiq", [RED, *np.float32([np.pi, 1, 2])], {}, 4 * 0.299 - 2 * RED),
    ("ImageProjectiveTransform", [X[None, :, :4], SWAP], {"interpolation": "NEAREST"}, X[None, :, :4].swapaxes(1, 2)),
    ("CholeskyGrad", [np.float32([[2, 9], [0, 1]]), np.float32([[4, 9], [8, 6]])], {}, np.float32([[1, 2], [2, 3]])),
    ("MaxPoolGradGradWithArgmax", [X[None], X[None], np.int64([[[[5, 2]]]])],
     {"ksize": [1, 4, 6, 1], "strides": [1] * 4, "padding": "VALID"}, X.take([[[[5, 2]]]])),
]  # fmt: skip


@pytest.mark.parametrize("op_type, operands, attrs, want", DEFINITIONS, ids=[case[0] for case in DEFINITIONS])
def test_definition(op_type, operands, attrs, want):
    assert_close(run(op_type, *operands, **attrs)[0], want)


@pytest.mark.parametrize("by_shape", ["Conv2DBackpropInput", "Conv3DBackpropFilterV2"])
def test_convolution_gradients_that_take_a_tensor_for_a_shape(by_shape):
    *operands, attrs = DRAWS[by_shape](Dice(by_shape, 0))
    tensors = [np.ones(x.array, operands[-1].dtype) if isinstance(x, Fixed) else x for x in operands]
    by_tensor = by_shape[:-2] if by_shape.endswith("V2") else f"{by_shape}V2"
    assert_close(*run(by_tensor, *tensors, **attrs), *run(by_shape, *operands, **attrs))
