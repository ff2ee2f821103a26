"""Attention, with one head or several."""

from .draw import draws


def _results(d, found):
    return [*d.with_its_mask(found[0]), *found[1:]] if isinstance(found, list | tuple) else d.with_its_mask(found)


def _call(d):
    return d.some(return_attention_scores=[True], use_causal_mask=[True])


@draws()
def single_head(d):
    inputs = [d.sequence(3, 4), d.sequence(5, 4), *([d.floats(5, 4)] if d.flag() else [])]
    if d.flag():
        layer = d.layers.Attention(d.flag(), d.pick("dot", "concat"), dropout=d.rate())
    else:
        layer = d.layers.AdditiveAttention(d.flag(), dropout=d.rate())
    return _results(d, layer(inputs, **_call(d)))


def _with_heads(d, layer, width=4):
    has_key = d.flag()  # Keras 3 wants a key's length to be as well known as the value's
    query = d.sequence(3, 4, is_open=not has_key)
    value = query if d.flag() else d.sequence(5, width, is_open=not has_key)
    steps, options = 3 if value is query else 5, _call(d)
    if has_key:
        options["key"] = d.sequence(steps, 3, is_open=False)
    if d.flag():
        options["attention_mask"] = d.given(d.mask(3, steps))
    results = _results(d, layer(query, value, **options))
    if results[0].shape[2:] == query.shape[2:]:
        results += d.with_its_mask(d.layers.Add()([query, results[0]]))
    return results


def _new_options(d):
    return d.some(use_gate=[True], sliding_window=[2], seed=[1]) if d.generation == 3 else {}


@draws()
def multi_head(d):
    options = d.some(value_dim=[5], use_bias=[False], output_shape=[3, (2, 3)]) | _new_options(d)
    return _with_heads(d, d.layers.MultiHeadAttention(d.size(1, 3), d.size(), dropout=d.rate(), **options), 2)


@draws()
def multi_head_over_axes(d):
    axes = d.pick(None, (1,), (2,), (1, 2), (2, 1), 2)
    layer = d.layers.MultiHeadAttention(2, 3, attention_axes=axes)
    options = {"attention_mask": d.given(d.mask(2, 3, 2, 3))} if axes in (None, (1, 2)) and d.flag() else {}
    return layer(d.floats(2, 3, 4, unknown=[1]), d.floats(2, 3, 5), return_attention_scores=d.flag(), **options)


@draws(3)
def grouped_query(d):
    heads, options = d.size(1, 2), d.some(use_bias=[False]) | _new_options(d)
    return _with_heads(d, d.layers.GroupQueryAttention(d.size(), heads * d.size(1, 3), heads, d.rate(), **options))
