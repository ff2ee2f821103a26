"""The means to draw arguments and inputs."""

import numpy as np

DRAWS = {}
"""By name: a function of a `Draw` that gives the outputs of a branch, and the generations of Keras that have it."""
BATCH = 3


def draws(*generations):
    def register(function):
        DRAWS[function.__name__] = function, generations or (2, 3)
        return function

    return register


class Draw:
    """Collects a model's inputs, with an array for each. With `is_training`, nothing is drawn that is random then."""

    def __init__(self, keras, generation, rng, is_training=False):
        self.keras, self.layers, self.generation, self.rng = keras, keras.layers, generation, rng
        self.is_training = is_training
        self.inputs, self.feeds = [], []
        self.is_in_keras3 = True
        """False once something is drawn that Keras 3 may refuse."""

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def size(self, least=1, most=4):
        return int(self.rng.integers(least, most + 1))

    def sizes(self, count, least=1, most=4):
        return tuple(self.size(least, most) for _ in range(count))

    def some(self, **choices):
        """Keyword arguments: about half of these, each with one of its choices."""
        return {name: self.pick(*values) for name, values in choices.items() if self.flag()}

    def activation(self):
        return self.pick(None, "relu", "tanh", "sigmoid", "softmax", "elu", "gelu", "swish")

    def rate(self):
        return 0.0 if self.is_training else self.pick(0.0, 0.3)

    def data_format(self):
        return self.pick("channels_last", "channels_first")

    def given(self, array, unknown=()):
        """An input for this array. The `unknown` axes may be left open."""
        is_open = self.flag()
        shape = [None if is_open and axis in unknown else n for axis, n in enumerate(array.shape)]
        self.inputs.append(self.keras.Input(tuple(shape[1:]), dtype=array.dtype.name))
        self.feeds.append(array)
        return self.inputs[-1]

    def floats(self, *shape, unknown=()):
        return self.given(self.rng.normal(size=(BATCH, *shape)).astype(np.float32), unknown)

    def mask(self, *shape):
        """Each row has something that is kept."""
        mask = self.rng.random((BATCH, *shape)) < 0.6
        np.put_along_axis(mask, self.rng.integers(shape[-1], size=(*mask.shape[:-1], 1)), True, -1)
        return mask

    def sequence(self, steps, *shape, masked=None, is_open=True):
        """It may have a mask."""
        unknown = [1] * is_open
        if not (self.flag() if masked is None else masked):
            return self.floats(steps, *shape, unknown=unknown)
        self.is_in_keras3 &= self.generation == 3
        if self.flag():
            ids = (self.rng.integers(1, 7, (BATCH, steps)) * self.mask(steps)).astype(np.int32)
            return self.layers.Embedding(7, *shape, mask_zero=True)(self.given(ids, unknown))
        values = self.rng.normal(size=(BATCH, steps, *shape)) * self.mask(steps)[..., None]
        return self.layers.Masking()(self.given(values.astype(np.float32), unknown))

    def with_its_mask(self, y):
        """Also an output that depends on the mask of a sequence."""
        return [y, self.layers.GlobalAveragePooling1D()(y)] if len(y.shape) == 3 else [y]

    def image(self, data_format, sizes, channels, is_open=True):
        if data_format == "channels_first":
            return self.floats(channels, *sizes, unknown=range(2, 2 + len(sizes) * is_open))
        return self.floats(*sizes, channels, unknown=range(1, 1 + len(sizes) * is_open))
