"""Dense layers, activations, merges, normalizations and changes of shape."""

from unittest import mock

import numpy as np
import pytest

from .draw import BATCH, draws


@draws()
def dense(d):
    x = d.pick(lambda: d.floats(*d.sizes(d.size(1, 3))), lambda: d.sequence(4, 3))()
    if d.generation == 3 and d.size() == 1:
        return d.layers.TernaryDense(d.size(), d.pick(None, 0.2), d.activation(), d.flag())(x)
    layer = d.layers.Dense(d.size(), d.activation(), d.flag(), **d.some(kernel_regularizer=["l2"]))
    return d.with_its_mask(layer(x))


@draws()
def einsum_dense(d):
    equation, shape, given, biases = d.pick(
        ("ab,bc->ac", (3,), 4, ["c"]),
        ("abc,cde->abde", (3, 2), (None, 4, 2), ["d", "e", "de"]),
        ("abcd,cde->abe", (3, 2, 4), (3, 5), ["e", "be"]),
        ("abc,dc->adb", (3, 2), (4, 3), ["d", "b"]),
        ("...x,xy->...y", d.sizes(d.size(1, 3)), 5, ["y"]),
        ("...xy,yxz->...z", (2, 3, 4), 5, ["z"]),
        ("ab...,bc->ac...", d.sizes(d.size(2, 3)), 5, ["c"]),
    )
    return d.layers.EinsumDense(equation, given, d.activation(), d.pick(None, *biases))(d.floats(*shape))


@draws()
def embedding(d):
    ids = d.rng.integers(0, 6, (BATCH, *d.sizes(d.size(1, 2)))).astype(d.pick("int32", "int64", "float32", "uint8"))
    ids[..., 0] = 1
    if d.generation == 3 and d.flag():
        layer = d.layers.ReversibleEmbedding(6, 3, d.flag(), mask_zero=d.flag(), **d.some(logit_soft_cap=[0.5]))
        return [*d.with_its_mask(y := layer(d.given(ids, [1]))), layer(y, reverse=True)]
    layer = d.layers.Embedding(6, d.size(), mask_zero=d.flag())
    if d.generation == 2 and d.flag():
        layer = d.layers.Embedding(6, 2, input_length=ids.shape[1:])
    return d.with_its_mask(layer(d.given(ids, [1])))


@draws()
def activations(d):
    layers = d.layers
    makers = [
        lambda: layers.ReLU(**d.some(max_value=[0.5, 6], negative_slope=[0.1, 2.0], threshold=[0.3, 1])),
        lambda: layers.LeakyReLU(d.pick(0.0, 0.1, 1.5)),
        lambda: layers.ELU(d.pick(1.0, 0.3)),
        lambda: layers.PReLU(shared_axes=d.pick(None, 1, [2], [1, 2])),
        lambda: layers.Softmax(d.pick(-1, 1, [1, 2])),
        lambda: layers.Activation(d.activation() or "linear"),
        lambda: layers.ActivityRegularization(0.1, 0.2),
        lambda: layers.ThresholdedReLU(0.4) if d.generation == 2 else layers.Identity(),
    ]
    x = d.floats(3, 4)
    return [d.pick(*makers)()(x) for _ in range(4)]


@draws()
def masks(d):
    values = np.where(d.mask(4)[..., None], d.rng.normal(size=(BATCH, 4, 3)), 2).astype(np.float32)
    x, d.is_in_keras3 = d.layers.Masking(2.0)(d.given(values, [1])), d.generation == 3
    kept = d.pick(d.layers.Identity, d.layers.ReLU, d.layers.UnitNormalization, d.layers.LayerNormalization)()(x)
    softmax = d.layers.Softmax()(d.floats(2, 4), mask=d.given(d.mask(d.pick(1, 2), 4)))
    return [*d.with_its_mask(kept), softmax]


@draws()
def noise(d):
    rank, rate = d.size(1, 3), d.rate()
    spatial = getattr(d.layers, f"SpatialDropout{rank}D")(rate, **d.some(seed=[1]))
    y = spatial(d.floats(*d.sizes(rank + 1)))
    for name in ("GaussianNoise", "GaussianDropout", "AlphaDropout"):
        y = getattr(d.layers, name)(rate, **d.some(seed=[2]))(y)
    return d.layers.Dropout(rate, **d.some(seed=[3], noise_shape=[(None, *[1] * (rank + 1))]))(y)


@draws()
def merges(d):
    kind = d.pick("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
    count = 2 if kind == "Subtract" else d.size(2, 3)
    if d.flag():
        return d.with_its_mask(getattr(d.layers, kind)()([d.sequence(4, 3) for _ in range(count)]))
    return getattr(d.layers, kind)()([d.floats(*d.pick((4, 3), (1, 3), (4, 1), (3,))) for _ in range(count)])


@draws()
def concatenate(d):
    if d.flag():
        return d.with_its_mask(d.layers.concatenate([d.sequence(4, d.size()) for _ in range(d.size(2, 3))]))
    is_masked = d.flag()
    return d.with_its_mask(d.layers.Concatenate(d.pick(1, -2))([d.sequence(n, 3, masked=is_masked) for n in (2, 3)]))


@draws()
def dot(d):
    shapes = [list(d.sizes(d.size(1, 3), 2)) for _ in range(2)]
    axes = [d.size(1, len(shape)) for shape in shapes]
    shapes[1][axes[1] - 1] = shapes[0][axes[0] - 1]
    spelled = [axis - d.flag() * (len(shape) + 1) for axis, shape in zip(axes, shapes)]
    layer = d.layers.Dot(axes[0] if axes[0] == axes[1] else tuple(spelled), normalize=d.flag())
    return layer([d.floats(*shape) for shape in shapes])


@draws()
def shapes(d):
    x = d.floats(2, 3, 4, unknown=[1])
    return [
        d.layers.Reshape(d.pick((-1, 6), (2, -1, 2), (24,)))(x),
        d.layers.Permute(tuple(map(int, d.rng.permutation(3) + 1)))(x),
        d.layers.Flatten(d.data_format())(d.pick(lambda: x, lambda: d.floats(*d.sizes(d.size(0, 2))))()),
        d.layers.RepeatVector(d.size())(d.floats(3)),
    ]


def _affine(d):
    return d.some(center=[False], scale=[False], epsilon=[1e-5, 0.1])


@draws()
def batch_normalization(d):
    rank = d.size(2, 5)
    x = d.sequence(4, 3) if rank == 3 else d.floats(*d.sizes(rank - 1, 2))
    axis = -1 if rank == 3 else d.pick(-1, 1, rank - 1, d.size(1, rank - 1))
    options = _affine(d) | d.some(momentum=[0.5])
    if d.size() == 1:
        options |= {"renorm": True} | d.some(renorm_clipping=[{"rmax": 1.2, "rmin": 0.9, "dmax": 0.1}])
    elif d.generation == 2 and rank > 3 and d.size() == 1:
        axis, d.is_in_keras3 = [1, rank - 1], False
    elif d.generation == 2 and d.size() == 1:
        return d.layers.experimental.SyncBatchNormalization(axis, **options)(x)
    return d.with_its_mask(d.layers.BatchNormalization(axis, **options, **d.some(trainable=[False]))(x))


@draws()
def normalizations(d):
    x, axis = d.floats(3, 4, 6), d.pick(-1, 1, [2, 3], [1, 3], [-2, -1])
    outputs = [
        d.layers.LayerNormalization(axis, **_affine(d))(x),
        d.layers.UnitNormalization(axis)(x),
        d.layers.GroupNormalization(d.pick(1, 3, -1), d.pick(-1, 1, 3), **_affine(d))(x),
        d.layers.GroupNormalization(2)(d.floats(5, 4, unknown=[1])),
    ]
    if d.generation == 3:
        outputs.append(d.layers.RMSNormalization(d.pick(-1, [2, 3]), **d.some(epsilon=[0.1]))(x))
        outputs.append(d.layers.LayerNormalization(rms_scaling=True)(x))
    return outputs


@draws()
def spectral_normalization(d):
    layer = d.pick(lambda: d.layers.Dense(3), lambda: d.layers.Conv1D(2, 2, use_bias=False))()
    with mock.patch.object(pytest.importorskip("tensorflow.compat.v2"), "keras", d.keras):  # Keras 2 asks for it
        return d.layers.SpectralNormalization(layer, d.size(1, 3))(d.floats(4, 3))
