"""cuDNN's recurrent networks, and the one vector in which it keeps their parameters.

That vector has the matrices of every layer and direction, and then their biases. A cell has a `[units, inputs]` matrix
for each gate, a recurrent one for each, and perhaps a projection; each gate has two biases.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, recurrence, size_of, stack, take, widened, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_int
from graphkiln.dialects.tf.ops.networks.recurrent import gate_columns
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import I8, I32, DType

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class _Network(NamedTuple):
    mode: str
    directions: int
    layers: int
    units: Dim
    inputs: Dim
    projected: int

    @staticmethod
    def of(b: TfBuilder, layers: int, units: Dim, inputs: Dim) -> _Network:
        attrs = resolved_attrs(b.op)
        if attrs["input_mode"] != "linear_input":  # "auto_select" skips the first product if the sizes allow
            skips = 1 - dims.nonzero(units - inputs) * (attrs["input_mode"] == "auto_select")
            b.require_zero(skips, "the input_mode 'skip_input' is not supported", error=UnimplementedError)
        require(layers > 0, f"num_layers must be positive, got {layers}")
        require(attrs["rnn_mode"] == "lstm" or not attrs.get("num_proj"), "only an LSTM can have a projection")
        return _Network(attrs["rnn_mode"], _directions(b), layers, units, inputs, attrs.get("num_proj", 0))

    @staticmethod
    def given(b: TfBuilder, layers: Value, *sizes: Value) -> _Network:
        return _Network.of(b, as_int(b, layers, "num_layers"), *(b.require_extent(b.as_dim(size)) for size in sizes))

    def shapes(self, *, by_gate: bool) -> tuple[list[Shape], list[Shape]]:
        """Those of the matrices and of the biases, in order. The gates are apart or on top of each other."""
        gates, outputs, cells = _GATES[self.mode], self.projected or self.units, self.layers * self.directions
        copies, rows = (gates, self.units) if by_gate else (1, gates * self.units)
        matrices: list[Shape] = []
        for cell in range(cells):
            inputs = self.inputs if cell < self.directions else self.directions * outputs
            matrices += [(rows, inputs)] * copies + [(rows, outputs)] * copies
            matrices += [(outputs, self.units)] * bool(self.projected)
        return matrices, [(rows,)] * (2 * copies * cells)

    def size(self) -> Dim:
        return dims.total(dims.product(shape) for shapes in self.shapes(by_gate=False) for shape in shapes)

    def split(self, b: TfBuilder, params: Value, *, by_gate: bool) -> tuple[list[Value], list[Value]]:
        params, (matrices, biases) = b.require_rank(params, 1, what="params"), self.shapes(by_gate=by_gate)
        b.require_equal(size_of(params), self.size(), "params has ", size_of(params), " elements, not ", self.size())
        sizes = [dims.product(shape) for shape in matrices + biases]
        parts = [b.slice_axis(params, 0, start, size) for start, size in zip(b.offsets(sizes), sizes)]
        return [b.reshape(part, shape) for part, shape in zip(parts, matrices)], parts[len(matrices) :]


def _directions(b: TfBuilder) -> int:
    return 2 if resolved_attrs(b.op)["direction"] == "bidirectional" else 1


@lowers("CudnnRNNParamsSize")
def params_size(b: TfBuilder, *sizes: Value, S: DType) -> Value:
    return b.dims([_Network.given(b, *sizes).size()], S)


@lowers("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def to_params(b: TfBuilder, layers: Value, units: Value, inputs: Value, *groups: list[Value]) -> Value:
    parts = []
    for group, shapes in zip(groups, _Network.given(b, layers, units, inputs).shapes(by_gate=True)):
        require(len(group) == len(shapes), f"Number of params mismatch. Expected {len(shapes)}, got {len(group)}")
        parts += [b.require_shape(flattened(b, part), (dims.product(shape),)) for part, shape in zip(group, shapes)]
    return b.concat(parts, 0)


@lowers("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2")
def to_canonical(b: TfBuilder, layers: Value, units: Value, inputs: Value, params: Value) -> list[Value]:
    attrs, groups = resolved_attrs(b.op), _Network.given(b, layers, units, inputs).split(b, params, by_gate=True)
    for group, kind in zip(groups, ("weights", "biases")):
        count = attrs.get("num_params") or attrs[f"num_params_{kind}"]
        require(count == len(group), f"Number of params mismatch. Expected {len(group)} {kind}, got {count}")
    return groups[0] + groups[1]


def _cell(b: TfBuilder, mode: str, fed: Value, recurring: Value, h: Value, *c: Value) -> list[Value]:
    """The next state, from the shares that the input and the state have in the gates."""
    if mode == "gru":
        (*outer, x_new), (*inner, h_new) = gate_columns(b, fed, 3), gate_columns(b, recurring, 3)
        reset, update = (b.apply(scalars.SIGMOID, b.add(*shares)) for shares in zip(outer, inner))
        new = b.apply(scalars.TANH, b.add(x_new, b.mul(reset, h_new)))
        return [b.add(b.mul(update, b.sub(h, new)), new)]
    total = b.add(fed, recurring)
    if mode != "lstm":
        return [b.max(total, 0) if mode == "rnn_relu" else b.apply(scalars.TANH, total)]
    squashes = scalars.SIGMOID, scalars.SIGMOID, scalars.TANH, scalars.SIGMOID
    i, f, new, o = map(b.apply, squashes, gate_columns(b, total, 4))
    kept = b.add(b.mul(f, *c), b.mul(i, new))
    return [b.mul(o, b.apply(scalars.TANH, kept)), kept]


def _run(
    b: TfBuilder, mode: str, x: Value, state: Sequence[Value], matrices: Sequence[Value], biases: Sequence[Value],
    is_live: Value, *, backwards: bool,
) -> list[Value]:  # fmt: skip
    """One cell's outputs, then its last state. Past the end of a sequence the state rests, and the output is zero."""
    w, recurrent, *projection = (b.transpose(matrix, (1, 0)) for matrix in matrices)
    fed = b.add(b.matmul(x, w), biases[0])

    def step(time: Dim, *old: Value) -> list[Value]:
        h, *c = _cell(b, mode, take(b, fed, 0, time), b.add(b.matmul(old[0], recurrent), biases[1]), *old)
        new = [b.matmul(h, *projection) if projection else h, *c]
        return [b.select(take(b, is_live, 0, time), *pair) for pair in zip(new, old)] if is_live.rank else new

    outputs, *last = recurrence(b, x.shape[0], state, step, backwards=backwards)
    return [b.select(is_live, outputs, 0), *last]


@lowers("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def network(
    b: TfBuilder, x: Value, h: Value, c: Value, params: Value, lengths: Value | None = None,
    *, rnn_mode: str, dropout: float, is_training: bool, time_major: bool = True,
) -> list[Value]:  # fmt: skip
    dtype, batch_axis, given = x.dtype, int(time_major), [h, c] if rnn_mode == "lstm" else [h]
    x, *states = (b.move_axis(widened(b, b.require_rank(item, 3)), batch_axis, 1) for item in (x, *given))
    cells = count if isinstance(count := states[0].shape[0], int) else b.static_shape(h)[1 - batch_axis]
    net = _Network.of(b, cells // _directions(b), states[-1].shape[2], x.shape[2])
    if dropout and is_training and net.layers > 1:
        raise UnimplementedError("cuDNN's dropout between layers is not supported; set is_training=False")
    widths = net.projected or net.units, net.units
    states = [b.require_shape(item, (net.layers * net.directions, x.shape[1], n)) for item, n in zip(states, widths)]
    is_live = b.constant(True)
    if lengths is not None:
        lengths = b.require_shape(lengths, x.shape[1:2])
        b.check(within(b, lengths, x.shape[0] + 1), "sequence_lengths must be in [0, ", x.shape[0], "], got ", lengths)
        is_live = expanded(b, b.lt(b.iota(x.shape[:2], 0, I32), lengths), 2)
    matrices, biases = net.split(b, widened(b, params), by_gate=False)
    each, runs = len(matrices) // cells, []
    for cell in range(cells):
        own = matrices[cell * each :][:each], biases[2 * cell :][:2]
        state = [take(b, item, 0, cell) for item in states]
        runs.append(_run(b, rnn_mode, x, state, *own, is_live, backwards=cell % net.directions == 1))
        if len(runs) % net.directions == 0:
            x = b.concat([run[0] for run in runs[-net.directions :]], 2)
    lasts = [stack(b, items, 0) for items in list(zip(*runs))[1:]]
    results = [*(b.cast(b.move_axis(item, 1, batch_axis), dtype) for item in (x, *lasts)), b.constant(0, dtype)][:3]
    return [*results, b.constant([], dtype), *[b.constant([], I8)] * (b.op.name != "tf.CudnnRNN")]
