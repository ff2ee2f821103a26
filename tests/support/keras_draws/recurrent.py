"""Recurrent layers, their cells and their wrappers."""

from .draw import draws


def _cell(d, kind=None):
    """A kind of cell, its arguments, and the sizes of its states."""
    kind, units = kind or d.pick("SimpleRNN", "GRU", "LSTM"), d.size(1, 3)
    options = {"units": units, "dropout": d.rate(), "recurrent_dropout": d.rate()}
    options |= d.some(activation=["relu", None], use_bias=[False])
    if kind != "SimpleRNN":
        options |= d.some(recurrent_activation=["hard_sigmoid", "tanh"], implementation=[1])
        options |= d.some(reset_after=[False]) if kind == "GRU" else d.some(unit_forget_bias=[False])
    d.is_in_keras3 &= d.generation == 3 or options.get("recurrent_activation") != "hard_sigmoid"
    return kind, options, [units] * (2 if kind == "LSTM" else 1)


def _loop(d):
    return d.some(return_sequences=[True], return_state=[True], go_backwards=[True])


def _results(d, found):
    first, *others = found if isinstance(found, list | tuple) else [found]
    return [*d.with_its_mask(first), *others]


def _starts(d, sizes):
    return {"initial_state": [d.floats(n) for n in sizes]} if d.flag() else {}


@draws()
def recurrent(d):
    kind, options, sizes = _cell(d)
    options |= _loop(d) | d.pick({}, {"zero_output_for_mask": True}, {"unroll": True})  # Keras fails at both
    x = d.sequence(d.size(1, 5), 3, is_open="unroll" not in options)
    return _results(d, getattr(d.layers, kind)(**options)(x, **_starts(d, sizes)))


@draws(2)
def time_major(d):
    (kind, options, _), d.is_in_keras3 = _cell(d), False
    layer = getattr(d.layers, kind)(**options, **_loop(d), time_major=True)
    return (d.layers.Bidirectional(layer) if d.flag() else layer)(d.floats(2, 4))


@draws()
def cells(d):
    drawn = [_cell(d) for _ in range(d.size(1, 3))]
    made = [getattr(d.layers, f"{kind}Cell")(**options) for kind, options, _ in drawn]
    starts = _starts(d, drawn[0][2]) if len(made) == 1 else {}
    layer = d.layers.RNN(made if len(made) > 1 else made[0], **_loop(d), **d.some(zero_output_for_mask=[True]))
    return _results(d, layer(d.sequence(4, 3), **starts))


@draws()
def bidirectional(d):
    (kind, options, sizes), loop = _cell(d), _loop(d)
    mode, others = d.pick("concat", "sum", "mul", "ave", None), {}
    if d.size() == 1:
        backwards = {"go_backwards": not loop.get("go_backwards")}
        others["backward_layer"] = d.layers.GRU(sizes[0], **loop | backwards)
    elif d.generation == 3:
        loop.pop("go_backwards", None)  # it turns only a layer that goes forwards
    starts = _starts(d, sizes + (sizes[:1] if others else sizes)) if not others or kind != "LSTM" else {}
    if d.flag():
        layer = getattr(d.layers, kind)(**options, **loop)
    else:
        layer = d.layers.RNN(getattr(d.layers, f"{kind}Cell")(**options), **loop)
    return _results(d, d.layers.Bidirectional(layer, mode, **others)(d.sequence(4, 3), **starts))


@draws()
def conv_lstm(d):
    rank, data_format = d.size(1, 3), d.data_format()
    options = {"data_format": data_format, "padding": d.pick("valid", "same"), "dropout": d.rate()} | _loop(d)
    options |= d.pick({"strides": d.sizes(rank, 1, 2)}, {"dilation_rate": 2}) | d.some(use_bias=[False])
    options |= {"recurrent_activation": "sigmoid"} if d.flag() else {}
    d.is_in_keras3 &= d.generation == 3 or "recurrent_activation" in options
    sizes = d.sizes(rank, 3, 4)
    x = d.floats(3, *((2, *sizes) if data_format == "channels_first" else (*sizes, 2)), unknown=[1])
    return getattr(d.layers, f"ConvLSTM{rank}D")(d.size(1, 2), d.sizes(rank, 1, 2), **options)(x)


@draws()
def time_distributed(d):
    layers = d.layers
    inner, x = d.pick(
        lambda: (layers.Dense(2), d.sequence(4, 3)),
        lambda: (layers.Conv2D(2, 2), d.floats(2, 3, 3, 2, unknown=[1])),
        lambda: (layers.LSTM(2), d.floats(2, 3, 2, unknown=[1, 2])),
        lambda: (d.keras.Sequential([d.keras.Input((3, 2)), layers.Flatten(), layers.Dense(2)]), d.floats(2, 3, 2)),
    )()
    return d.with_its_mask(layers.TimeDistributed(inner)(x))
