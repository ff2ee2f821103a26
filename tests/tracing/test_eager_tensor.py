import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._tracing.eager_tensor import EagerTensor, eager_tensors

Y = eager_tensors(np.array([[1, 2, 3], [6, 5, 4]], np.float32))
PIXELS = eager_tensors(np.array([0, 51, 255], np.uint8))
WORDS = eager_tensors(np.array([b"a\0", b"b"], object))


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("Y[0][1]", np.float32(2)),
        ("Y[:, -1]", np.float32([3, 4])),
        ("list(Y[1])[0]", np.float32(6)),
        ("Y[0] * np.ones(3)", np.float32([1, 2, 3])),
        ("np.float64(2) * Y[0, 0]", np.float32(2)),
        ("[3, 3, 3] - Y[0]", np.float32([2, 1, 0])),
        ("Y[0] ** 2", np.float32([1, 4, 9])),
        ("Y[0] / 0", np.float32([np.inf] * 3)),
        ("(Y[0] > 1) & ~(Y[0] == 3)", np.array([False, True, False])),
        ("PIXELS / 255", np.float32([0, 0.2, 1])),
        ("PIXELS + np.array([1, 1, 1])", np.uint8([1, 52, 0])),
        ("PIXELS > 256", np.array([False] * 3)),
        ("eager_tensors(np.int32(1)) / 4", np.float64(0.25)),
        ("WORDS[0] + 'c'", b"a\0c"),
        ("WORDS == 'b'", np.array([False, True])),
        ("pickle.loads(pickle.dumps(Y))[0, 0]", np.float32(1)),
        ("Y[0] + gk.Variable([1.0, 1.0, 1.0])", np.float32([2, 3, 4])),
    ],
)
@pytest.mark.filterwarnings("error")
def test_operators_and_indexing_give_tensors_with_tensorflows_dtypes(expression, wanted):
    found = eval(expression, globals() | {"pickle": pickle}).numpy()
    assert type(found) is type(wanted)
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_numpy_gives_plain_values():
    assert {2: "third"}[np.argmax(Y[0])] == "third"
    assert [type(x) for x in (np.exp(Y), np.concatenate([Y, Y]), np.squeeze(Y), Y.max(axis=0))] == [np.ndarray] * 4
    assert (type(np.max(Y)), Y.mean(), round(float(PIXELS.std()))) == (np.float32, 3.5, 110)
    np.testing.assert_allclose(PIXELS, [0.0, 51.0, 255.0])
    with pytest.raises(AssertionError):
        np.testing.assert_array_equal(PIXELS, [0.5, 51.0, 255.0])


def test_a_tensor_does_not_change():
    image = PIXELS
    image /= 255
    PIXELS.numpy()[0] = 9
    assert (type(image), image.dtype, PIXELS.tolist()) == (EagerTensor, np.float32, [0, 51, 255])


def test_it_is_shown_as_tensorflow_shows_one():
    assert str(Y[0]) == "tf.Tensor([1. 2. 3.], shape=(3,), dtype=float32)"
    assert repr(WORDS[1]) == "<tf.Tensor: shape=(), dtype=string, numpy=b'b'>"
    assert (f"{Y[0, 1]:.2f} {Y[0]}", Y.shape.as_list(), Y.shape.rank) == ("2.00 [1. 2. 3.]", [2, 3], 2)


def test_it_is_a_constant_or_an_argument_of_a_trace():
    assert gk.function(lambda x: Y[0] * x, target="reference")(Y[1]).tolist() == [6, 10, 12]
