"""The fused LSTM and GRU cells, an LSTM over a whole sequence, and the paths of a decoder's beams."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.prim import lists, scalars
from graphkiln.dialects.prim.idioms import expanded, for_each, recurrence, take, within
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.gathers import merged_rows
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.mathematics.elementary import sigmoid_grad, tanh_grad
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import I32, TensorType


class _Step(NamedTuple):
    """What an LSTM cell gives, in the order of TensorFlow's outputs."""

    i: Value
    cs: Value
    f: Value
    o: Value
    ci: Value
    co: Value
    h: Value


def gate_columns(b: TfBuilder, x: Value, count: int) -> list[Value]:
    width = x.shape[1] // count
    return [b.slice_axis(x, 1, part * width, width) for part in range(count)]


def _dense(b: TfBuilder, x: Value, state: Value, w: Value, bias: Value, gates: int) -> list[Value]:
    width = gates * state.shape[1]
    w, bias = b.require_shape(w, (x.shape[1] + state.shape[1], width)), b.require_shape(bias, (width,))
    return gate_columns(b, b.add(b.matmul(b.concat([x, state], 1), w), bias), gates)


def _state(b: TfBuilder, state: Value, batch: Dim, cells: Dim = DYNAMIC) -> Value:
    return b.require_shape(state, (batch, cells))


@lowers("LSTMBlockCell")
def lstm_cell(b: TfBuilder, x: Value, cs: Value, h: Value, w: Value, *rest: Value, order: str = "icfo") -> _Step:
    attrs, (*peepholes, bias) = resolved_attrs(b.op), rest
    x = b.require_rank(x, 2)
    cs = _state(b, cs, x.shape[0])
    gates = dict(zip(order, _dense(b, x, _state(b, h, *cs.shape), w, bias, 4)))

    def gate(total: Value, state: Value, peephole: Value) -> Value:
        if attrs["use_peephole"]:
            total = b.add(total, b.mul(state, b.require_shape(peephole, cs.shape[1:])))
        return b.apply(scalars.SIGMOID, total)

    i, f = gate(gates["i"], cs, peepholes[0]), gate(b.add(gates["f"], attrs.get("forget_bias", 0)), cs, peepholes[1])
    ci = b.apply(scalars.TANH, gates["c"])
    cs = b.add(b.mul(ci, i), b.mul(cs, f))
    if attrs["cell_clip"] > 0:
        cs = b.clamp(cs, -attrs["cell_clip"], attrs["cell_clip"])
    o, co = gate(gates["o"], cs, peepholes[2]), b.apply(scalars.TANH, cs)
    return _Step(i, cs, f, o, ci, co, b.mul(co, o))


@lowers("BlockLSTM", order="icfo")
@lowers("BlockLSTMV2", order="ifco")
def block_lstm(b: TfBuilder, limit: Value, x: Value, cs: Value, h: Value, *weights: Value, order: str) -> list[Value]:
    """Steps from `seq_len_max` on give zeros."""
    x, steps = b.require_rank(x, 3), b.as_dim(limit)
    cs = _state(b, cs, x.shape[1])
    b.require_le(steps, x.shape[0], "seq_len_max is ", steps, ", but x has only ", x.shape[0], " steps")

    def advance(time: Dim, cs: Value, h: Value, *histories: Value) -> list[Value]:
        step = lstm_cell(b, take(b, x, 0, time), cs, h, *weights, order=order)
        return [step.cs, step.h, *(b.emit(lists.LIST_SET, past, new, index=time) for past, new in zip(histories, step))]

    empty = b.emit(lists.LIST_NEW, element=TensorType(cs.shape, x.dtype), length=x.shape[0])
    histories = for_each(b, steps, [cs, _state(b, h, *cs.shape), *[empty] * len(_Step._fields)], advance)[2:]
    return [b.emit(lists.LIST_STACK, history, shape=cs.shape, dtype=x.dtype) for history in histories]


def _block_lstm_gradient(op_type: str, gradient_op: str) -> None:
    """As in TensorFlow, clipping the cell does not stop its gradient, and only the cells and the outputs have one."""

    def rule(b: GradientBuilder, g: Gradient) -> Gradients:
        seeds = [g.dys[i] or b.node("ZerosLike", g.outputs[i]) for i in (1, 6)]
        found = b.nodes(gradient_op, *g.inputs, *g.outputs, *seeds, use_peephole=g.options["use_peephole"])
        return [None, *(b.require_shape(dx, x.shape) for dx, x in zip(found, g.inputs[1:]))]

    gradient_of(op_type)(rule)


_block_lstm_gradient("BlockLSTM", "BlockLSTMGrad")
_block_lstm_gradient("BlockLSTMV2", "BlockLSTMGradV2")


@lowers("LSTMBlockCellGrad")
def lstm_cell_grad(
    b: TfBuilder,
    x: Value,
    cs_prev: Value,
    h_prev: Value,
    w: Value,
    *rest: Value,
    use_peephole: bool,
    order: str = "icfo",
) -> list[Value]:
    cs_prev, i, cs, f, o, ci, co, d_cs, d_h = b.require_same_shape([b.require_rank(cs_prev, 2), *rest[4:]])
    wci, wcf, wco = (b.require_shape(peephole, cs.shape[1:]) for peephole in rest[:3])
    d_o = sigmoid_grad(b, o, b.mul(d_h, co))
    d_cs = b.add(tanh_grad(b, co, b.mul(d_h, o)), d_cs)
    if use_peephole:
        d_cs = b.add(d_cs, b.mul(d_o, wco))
    d_i, d_f = sigmoid_grad(b, i, b.mul(d_cs, ci)), sigmoid_grad(b, f, b.mul(d_cs, cs_prev))
    by_gate = {"i": d_i, "c": tanh_grad(b, ci, b.mul(d_cs, i)), "f": d_f, "o": d_o}
    d_gates, d_prev = b.concat([by_gate[gate] for gate in order], 1), b.mul(d_cs, f)
    if not use_peephole:
        return [d_prev, d_gates, *[b.full(wci.shape, 0, cs.dtype)] * 3]
    d_peepholes = (b.reduce(b.mul(d, state), [0]) for d, state in ((d_i, cs_prev), (d_f, cs_prev), (d_o, cs)))
    return [b.add(d_prev, b.add(b.mul(d_i, wci), b.mul(d_f, wcf))), d_gates, *d_peepholes]


@lowers("BlockLSTMGrad", order="icfo")
@lowers("BlockLSTMGradV2", order="ifco")
def block_lstm_grad(
    b: TfBuilder, limit: Value, x: Value, cs: Value, h: Value, w: Value, *rest: Value, use_peephole: bool, order: str
) -> list[Value]:
    """Goes back through time for the gates' gradients. Those of `x` and the weights are then one product each."""
    x, steps = b.require_rank(x, 3), b.as_dim(limit)
    times, batch, inputs = x.shape
    b.require_le(steps, times, "seq_len_max is ", steps, ", but x has only ", times, " steps")
    cs, h = b.require_same_shape([_state(b, cs, batch), h])
    cells = cs.shape[1]
    *histories, hs, d_css, d_hs = (b.require_shape(item, (times, batch, cells)) for item in rest[4:])
    backwards = b.transpose(b.require_shape(w, (inputs + cells, 4 * cells)), (1, 0))
    cs_before, h_before = (
        b.concat([expanded(b, first, 0), later], 0) for first, later in ((cs, histories[1]), (h, hs))
    )

    def retreat(count: Dim, d_cs: Value, d_h: Value, d_gates: Value, *d_peepholes: Value) -> list[Value]:
        time = steps - 1 - count
        earlier, *now, own_d_cs, own_d_h = (take(b, item, 0, time) for item in (cs_before, *histories, d_css, d_hs))
        operands = (*rest[:4], *now, b.add(d_cs, own_d_cs), b.add(d_h, own_d_h))
        d_cs, gates, *shares = lstm_cell_grad(b, x, earlier, h, w, *operands, use_peephole=use_peephole, order=order)
        d_h = b.matmul(gates, b.slice_axis(backwards, 1, inputs, cells))
        return [d_cs, d_h, b.emit(lists.LIST_SET, d_gates, gates, index=time), *map(b.add, d_peepholes, shares)]

    empty = b.emit(lists.LIST_NEW, element=TensorType((batch, 4 * cells), x.dtype), length=times)
    start = [*[b.full(cs.shape, 0, x.dtype)] * 2, empty, *[b.full((cells,), 0, x.dtype)] * 3]
    d_cs, d_h, d_gates, *d_peepholes = for_each(b, steps, start, retreat)
    d_gates = b.emit(lists.LIST_STACK, d_gates, shape=(batch, 4 * cells), dtype=x.dtype)
    used = b.name_extent(steps)
    sources = b.concat([b.slice_axis(item, 0, 0, used) for item in (x, h_before)], 2)
    sources, gates = (merged_rows(b, item, 2) for item in (sources, b.slice_axis(d_gates, 0, 0, used)))
    d_x, d_w = b.matmul(d_gates, b.slice_axis(backwards, 1, 0, inputs)), b.matmul(b.transpose(sources, (1, 0)), gates)
    return [d_x, d_cs, d_h, d_w, *d_peepholes, b.reduce(gates, [0])]


@lowers("GRUBlockCell")
def gru_cell(b: TfBuilder, x: Value, h: Value, w_ru: Value, w_c: Value, b_ru: Value, b_c: Value) -> list[Value]:
    x = b.require_rank(x, 2)
    h = _state(b, h, x.shape[0])
    r, u = (b.apply(scalars.SIGMOID, total) for total in _dense(b, x, h, w_ru, b_ru, 2))
    c = b.apply(scalars.TANH, *_dense(b, x, b.mul(h, r), w_c, b_c, 1))
    return [r, u, c, b.add(b.mul(u, b.sub(h, c)), c)]


@lowers("GRUBlockCellGrad")
def gru_cell_grad(b: TfBuilder, x: Value, h: Value, w_ru: Value, w_c: Value, *rest: Value) -> list[Value]:
    inputs = b.require_rank(x, 2).shape[1]
    h, r, u, c, d_h = b.require_same_shape([b.require_rank(h, 2), *rest[2:]])

    def through(d_total: Value, w: Value) -> tuple[Value, Value]:
        both = b.matmul(d_total, b.transpose(b.require_shape(w, (inputs + h.shape[1], d_total.shape[1])), (1, 0)))
        return b.slice_axis(both, 1, 0, inputs), b.slice_axis(both, 1, inputs, h.shape[1])

    d_c = tanh_grad(b, c, b.mul(d_h, b.sub(1, u)))
    dx_by_c, d_reset = through(d_c, w_c)
    d_ru = b.concat([sigmoid_grad(b, r, b.mul(d_reset, h)), sigmoid_grad(b, u, b.mul(d_h, b.sub(h, c)))], 1)
    dx_by_ru, dh_by_ru = through(d_ru, w_ru)
    return [b.add(dx_by_ru, dx_by_c), b.add(b.add(dh_by_ru, b.mul(d_reset, r)), b.mul(d_h, u)), d_c, d_ru]


@lowers("GatherTree", "Addons>GatherTree")
def gather_tree(b: TfBuilder, tokens: Value, parents: Value, lengths: Value, end: Value) -> Value:
    """Follows each `[time, batch, beam]` of a search back from its last step. Only `end` comes after an `end`."""
    tokens, parents = b.require_same_shape([b.require_rank(tokens, 3), parents])
    times, batch, width = tokens.shape
    is_live = b.lt(b.iota(tokens.shape, 0, I32), expanded(b, b.require_shape(lengths, (batch,)), 1))
    own = b.iota((batch, width), 1, I32)
    parents = b.select(is_live, parents, own)

    def retreat(time: Dim, _: Value, beams: Value) -> list[Value]:
        return [beams, b.gather(take(b, parents, 0, time), beams, 1, 1)]

    beams = recurrence(b, times, [own, own], retreat, backwards=True)[0]
    b.check(within(b, beams, width), "Saw invalid parent id ", beams)
    tokens = b.select(is_live, b.gather(tokens, beams, 2, 2), end := as_scalar(b, end, "end_token"))
    return b.select(b.gt(b.scan(b.cast(b.eq(tokens, end), I32), 0), 0), end, tokens)
