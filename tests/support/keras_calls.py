"""Puts many drawn calls into one Keras model, and compares each of its outputs with graphkiln's."""

import os
import random
import warnings

import numpy as np

import graphkiln as gk
from support.keras_oracle import real_keras, saved

ROUNDS = int(os.environ.get("GRAPHKILN_TEST_DRAWS", "1"))
BATCH = 3


class Dice(random.Random):
    """Draws arguments, and inputs together with their feeds. One seed gives the same draws with any Keras."""

    def __init__(self, api, name, seed, inputs):
        super().__init__(f"{name} {seed}")
        self.api, self.inputs = api, inputs
        self.arrays = np.random.default_rng(self.getrandbits(32))

    def pick(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.random() < 0.5

    def fed(self, feed, shape=None, **options):
        dtype = "string" if feed.dtype == object else feed.dtype.name
        x = self.api.Input(shape or feed.shape[1:], dtype=dtype, name=f"x{len(self.inputs):04}", **options)
        self.inputs.append((x, feed))
        return x

    def floats(self, *shape, low=-2.0, high=2.0):
        return self.fed(self.arrays.uniform(low, high, (BATCH, *(shape or (4, 6)))).astype("float32"))

    def whole(self, *shape, low=-3, high=4, dtype="int32"):
        return self.fed(self.arrays.integers(low, high, (BATCH, *(shape or (4, 6)))).astype(dtype))

    def truths(self, *shape):
        return self.whole(*shape, low=0, high=2, dtype="bool")

    def numbers(self, *shape):
        return self.floats(*shape) if self.flag() else self.whole(*shape)

    def among(self, items, *shape):
        chosen = self.arrays.choice(np.array(items, object if isinstance(items[0], str) else "int64"), (BATCH, *shape))
        return self.fed(chosen)

    def constant(self, *shape):
        return self.arrays.normal(size=shape).astype("float32")

    def axis(self, rank=3):
        return self.randrange(-rank, rank)

    def axes(self):
        return self.pick(None, self.axis(), (1, 2), (0, -1))


def drawn_model(api, draws, seed):
    """The model, its feeds, and the name of the draw that each output is of."""
    tf = __import__("tensorflow")
    inputs, outputs, names = [], [], []
    for name, draw in draws.items():
        results = draw(api, Dice(api, name, seed, inputs))
        results = tf.nest.flatten(results) if isinstance(results, list | tuple) else [results]
        outputs += results
        names += [name] * len(results)
    model = api.Model([x for x, _ in inputs], outputs)
    return model, [feed for _, feed in inputs], names


def _plain(y):
    """An array; or lists, of a ragged tensor."""
    if hasattr(y, "dense_shape"):
        return gk.SparseTensor(*map(np.asarray, (y.indices, y.values, y.dense_shape))).to_dense()
    return y.to_list() if hasattr(y, "row_splits") else np.asarray(y)


def results_of(model, feeds):
    tf = __import__("tensorflow")

    def tensor(x):
        if isinstance(x, gk.RaggedTensor):
            return tf.RaggedTensor.from_row_splits(x.values, x.row_splits)
        return tf.SparseTensor(*x) if isinstance(x, gk.SparseTensor) else tf.constant(x)

    with warnings.catch_warnings(action="ignore"):
        results = model([tensor(x) for x in feeds] if len(feeds) > 1 else tensor(feeds[0]), training=False)
    return list(results) if isinstance(results, list | tuple) else [results]


def assert_alike(found, expected, names, *, dtypes=True, tolerance=1e-4):
    assert len(found) == len(expected) == len(names)
    for got, wanted, name in zip(found, expected, names):
        assert hasattr(got, "dense_shape") == hasattr(wanted, "dense_shape"), name
        got, wanted = _plain(got), _plain(wanted)
        if isinstance(wanted, list):
            assert got == wanted, name
            continue
        assert (name, got.shape, dtypes and got.dtype) == (name, wanted.shape, dtypes and wanted.dtype)
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def check_draws(generation, draws, seed, form, folder, *, keras3_loads=True, **options):
    """Keras's file gives Keras's results; and so does the file that we save of it, read by us or by Keras 3.

    Keras 3 gives some encodings other dtypes than Keras 2 does.
    """
    model, feeds, names = drawn_model(real_keras(generation), draws, seed)
    expected, path = results_of(model, feeds), saved(model, form, folder)
    ours = gk.keras.models.load_model(path)
    assert_alike(_results_of_ours(ours, feeds), expected, names, **options)
    ours.save(folder / "ours.keras")
    if keras3_loads:
        again = results_of(real_keras(3).models.load_model(folder / "ours.keras"), feeds)
        assert_alike(again, expected, names, dtypes=generation == 3, **options)
    else:
        again = _results_of_ours(gk.keras.models.load_model(folder / "ours.keras"), feeds)
        assert_alike(again, expected, names, **options)


def check_built_here(draws, seed, folder, **options):
    """A model that is built with `gk.keras` gives what Keras 3's own does, here and when Keras 3 has loaded it."""
    theirs, feeds, names = drawn_model(real_keras(3), draws, seed)
    ours, expected = drawn_model(gk.keras, draws, seed)[0], results_of(theirs, feeds)
    assert_alike(_results_of_ours(ours, feeds), expected, names, **options)
    ours.save(folder / "ours.keras")
    assert_alike(results_of(real_keras(3).models.load_model(folder / "ours.keras"), feeds), expected, names, **options)


def _results_of_ours(model, feeds):
    results = model.predict_on_batch(feeds if len(feeds) > 1 else feeds[0])
    return results if isinstance(results, list) else [results]


def sample(draws, seed, parts):
    """Each of `parts` seeds in a row takes other draws."""
    return dict(list(draws.items())[seed % parts :: parts])
