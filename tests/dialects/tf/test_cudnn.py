"""cuDNN's networks, against the Keras layers that Keras converts their weights for."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ops import raw
from support.op_draws import Dice
from support.op_draws.compare import assert_close

D = Dice("", 0)
TIMES, BATCH, INPUTS, UNITS = 5, 3, 2, 4
LENGTHS = np.int32([5, 2, 3])


def keras_cell(keras, mode, inputs, **options):
    """A layer, and its matrices and biases in cuDNN's order."""
    from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

    gates = {"lstm": 4, "gru": 3}.get(mode, 1)
    kind = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}.get(mode, keras.layers.SimpleRNN)
    layer = kind(UNITS, "relu" if mode == "rnn_relu" else "tanh", return_sequences=True, return_state=True, **options)
    layer.build((None, None, inputs))
    w, r, bias = (D.tensor([*rows, gates * UNITS]) / 4 for rows in ([inputs], [UNITS], [2]))
    if gates == 1:
        layer.set_weights([w, r, bias.sum(0)])
        return layer, [w.T, r.T], list(bias)
    layer.set_weights(preprocess_weights_for_loading(layer, [w, r, bias.ravel()]))
    order = [1, 0, 2] if mode == "gru" else range(4)  # as Keras's CuDNNGRU and CuDNNLSTM pass them
    matrices, biases = ([np.split(x, gates, -1)[i] for x in pair for i in order] for pair in ((w, r), bias))
    return layer, matrices, biases


@pytest.mark.oracle
@pytest.mark.parametrize("mode, directions", [("lstm", 2), ("gru", 2), ("rnn_tanh", 1), ("rnn_relu", 1)])
def test_two_layers_over_sequences_of_several_lengths(mode, directions):
    keras = pytest.importorskip("tf_keras")
    x, states = D.tensor([BATCH, TIMES, INPUTS]), D.tensor([2, BATCH, 2 * directions, UNITS])
    want, mask, lasts, matrices, biases = x, np.arange(TIMES) < LENGTHS[:, None], [], [], []
    for _ in range(2):
        outputs = []
        for way in (1, -1)[:directions]:
            layer, own_matrices, own_biases = keras_cell(keras, mode, want.shape[2], go_backwards=way < 0)
            start = map(keras.backend.constant, states[: 1 + (mode == "lstm"), :, len(lasts)])
            y, *last = layer(keras.backend.constant(want), list(start), mask=keras.backend.constant(mask, bool))
            outputs.append(y.numpy()[:, ::way] * mask[..., None])
            lasts, matrices, biases = [*lasts, last], matrices + own_matrices, biases + own_biases
        want = np.concatenate(outputs, 2)
    options = {"rnn_mode": mode, "direction": "bidirectional" if directions == 2 else "unidirectional"}

    @gk.function(input_signature=[gk.TensorSpec([None, None, INPUTS], np.float32)])
    def network(x):
        params = raw.CudnnRNNCanonicalToParams(2, UNITS, INPUTS, matrices, biases, **options)
        return raw.CudnnRNNV3(x, *states, params, LENGTHS, time_major=False, **options)[:3]

    for got, expected in zip(network(x), [want, *np.transpose(lasts, (1, 2, 0, 3))]):
        assert_close(got, expected)


def test_a_projection_and_the_round_trip_of_its_parameters():
    x, h, c = D.tensor([TIMES, BATCH, INPUTS]), D.tensor([1, BATCH, 3]), D.tensor([1, BATCH, UNITS])
    params, sizes = D.tensor([4 * UNITS * (INPUTS + 3 + 2) + 3 * UNITS]) / 4, (1, UNITS, INPUTS)

    @gk.function(target="reference")
    def ops(params):
        parts = raw.CudnnRNNParamsToCanonicalV2(*sizes, params, num_params_weights=9, num_params_biases=8, num_proj=3)
        y = raw.CudnnRNNV3(x, h, c, params, np.int32([TIMES] * BATCH), num_proj=3)[0]
        size = raw.CudnnRNNParamsSize(*sizes, T=np.float32, S=np.int32, num_proj=3)
        return *parts, raw.CudnnRNNCanonicalToParamsV2(*sizes, *parts, num_proj=3), size, y

    w, bias, again, size, got = ops(params)
    assert (again.tolist(), size.tolist()) == (params.tolist(), [params.size])
    for time in range(TIMES):
        i, f, new, o = (x[time] @ w[k].T + h[0] @ w[4 + k].T + bias[k] + bias[4 + k] for k in range(4))
        c = c / (1 + np.exp(-f)) + np.tanh(new) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o)) @ w[8].T
        assert_close(got[time], h[0])
    with pytest.raises(gk.errors.InvalidArgumentError, match="params has 123 elements, not 124"):
        ops(params[1:])
