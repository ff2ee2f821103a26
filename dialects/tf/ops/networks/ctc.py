"""Connectionist temporal classification: its loss, and its decoders. Logits are `[time, batch, class]`."""

from __future__ import annotations

import functools
from math import inf
from typing import NamedTuple

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import (
    along,
    expanded,
    first_extreme,
    fixed_point,
    flattened,
    flipped,
    for_each,
    recurrence,
    stack,
    take,
    within,
)
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.gathers import merged_rows
from graphkiln.dialects.tf.ops.arrays.scatters import count_to_cover, scatter_rows, sparse_to_dense
from graphkiln.dialects.tf.ops.arrays.searching import true_positions
from graphkiln.dialects.tf.ops.common import least_finite
from graphkiln.dialects.tf.ops.networks.activations import log_softmax
from graphkiln.dialects.tf.ops.sparse.coordinates import longest, places_in_runs
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, OpError
from graphkiln.ir.types import BOOL, I32, I64, U64

_MIXER = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio: odd, and with no pattern in its bits."""


def _frames(b: TfBuilder, logits: Value, lengths: Value, error: type[OpError]) -> tuple[Value, Value]:
    """The checked logits, and which of their `[time, batch]` frames are part of a sequence."""
    times, batch, classes = (logits := b.require_rank(logits, 3, what="inputs")).shape
    b.require_le(1, times * batch * classes, "inputs must not be empty")
    lengths = b.require_rank(lengths, 1, what="sequence_length")
    b.require_zero(lengths.shape[0] - batch, "len(sequence_length) != batch_size ", batch, error=error)
    b.check(b.le(lengths, times), "sequence_length ", lengths, " must be <= ", times, error=error)
    return logits, b.lt(b.iota((times, batch), 0, I32), b.require_shape(lengths, (batch,)))


def _log_sum(b: TfBuilder, *terms: Value) -> Value:
    top = b.max(functools.reduce(b.max, terms), least_finite(terms[0].dtype))
    return b.add(top, b.log(functools.reduce(b.add, (b.exp(b.sub(term, top)) for term in terms))))


def _delayed(b: TfBuilder, x: Value, distance: int, fill: float) -> Value:
    return b.pad(x, (0, distance), x.shape, fill)


def _is_new(b: TfBuilder, labels: Value) -> Value:
    return b.or_(b.eq(b.iota(labels.shape, 1), 0), b.ne(labels, _delayed(b, labels, 1, 0)))


def _packed(b: TfBuilder, labels: Value, is_kept: Value) -> list[Value]:
    """The sparse tensor whose rows are the kept labels of each row."""
    kept = true_positions(b, flattened(b, is_kept))
    rows = b.div(kept, labels.shape[1])
    width = b.reduce(b.reduce(b.cast(is_kept, I64), [1]), [0], "max")
    values = b.cast(b.gather(flattened(b, labels), kept), I64)
    return [stack(b, [rows, places_in_runs(b, rows)], 1), values, stack(b, [b.dims(labels.shape[0]), width], 0)]


@lowers("CTCGreedyDecoder")
def greedy(b: TfBuilder, logits: Value, lengths: Value, *, merge_repeated: bool, blank_index: int) -> list[Value]:
    logits, is_live = _frames(b, logits, lengths, FailedPreconditionError)
    classes = logits.shape[2]
    b.require_le(max(blank_index + 1, -blank_index), classes, f"blank_index {blank_index} is not among ", classes)
    labels = b.transpose(first_extreme(b, logits, 2, "max_number", I64), (1, 0))
    is_kept = b.and_(b.transpose(is_live, (1, 0)), b.ne(labels, blank_index + classes * (blank_index < 0)))
    if merge_repeated:
        is_kept = b.and_(is_kept, _is_new(b, labels))
    costs = b.select(is_live, b.neg(b.reduce(logits, [2], "max_number")), 0)
    return [*_packed(b, labels, is_kept), expanded(b, b.reduce(costs, [0]), 1)]


class _Beams(NamedTuple):
    """Prefixes as `[batch, beam]`, the likeliest first. Chances are logarithms, and -inf marks a vacant place."""

    total: Value
    ends_in_blank: Value
    ends_in_label: Value
    label: Value
    key: Value
    """A 64-bit hash of the prefix, by which its children know it even if it was dropped and found again."""
    parent_key: Value
    length: Value
    path: Value
    """The labels, along a third axis."""


def _passed_over(b: TfBuilder, beams: _Beams, parents: Value, stays: Value, children: Value, best: Value) -> Value:
    """The beams that TensorFlow does not extend. `best` has the columns of `children` that can enter the beam.

    It offers the children in order to a heap that starts with `stays`, and forgets a beam if that has been pushed
    out by the time that its parent offers it again. A forgotten beam pushes none out, so this runs to a fixed point.
    """
    batch, width, _ = children.shape

    def beating(scores: Value) -> Value:
        return b.cast(b.gt(scores, along(b, stays, 0, scores.rank)), I32)

    is_before = b.lt(b.iota(children.shape, 2, I32), expanded(b, beams.label, 2))
    siblings = b.select(is_before, beating(b.gather(children, parents, 1, 1)), 0)
    certain = b.add(b.reduce(beating(expanded(b, stays, 1)), [2]), b.reduce(siblings, [2]))
    is_earlier = b.lt(b.iota((width,), 0, I32), expanded(b, parents, 2))
    cousins = b.select(is_earlier, b.reduce(beating(expanded(b, b.move_axis(best, 1, 2), 1)), [2]), 0)
    follows_parent = b.lt(parents, b.iota((width,), 0, I32))

    def refine(is_lost: Value) -> Value:
        rivals = b.add(certain, b.reduce(b.select(expanded(b, is_lost, 1), 0, cousins), [2]))
        return b.and_(b.and_(follows_parent, b.not_(b.gather(is_lost, parents, 1, 1))), b.ge(rivals, width))

    return fixed_point(b, b.full((batch, width), False, BOOL), refine)


def _advance(b: TfBuilder, beams: _Beams, chances: Value) -> _Beams:
    """The best among the prefixes as they are, and with one more label."""
    (batch, width), blank = beams.total.shape, chances.shape[1] - 1
    is_alive, own = b.gt(beams.total, -inf), b.iota((batch, width), 1, I32)
    is_parent = b.and_(b.eq(expanded(b, beams.parent_key, 2), expanded(b, beams.key, 1)), expanded(b, is_alive, 1))
    parents = b.reduce(b.select(b.and_(is_parent, expanded(b, is_alive, 2)), expanded(b, own, 1), width), [2], "min")

    labels = b.iota((batch, width, blank + 1), 2, I32)
    repeats = b.eq(labels, expanded(b, beams.label, 2))
    before = b.select(repeats, expanded(b, beams.ends_in_blank, 2), expanded(b, beams.total, 2))
    children = flattened(b, b.select(b.eq(labels, blank), -inf, b.add(before, expanded(b, chances, 1))))
    # A child that is a beam already adds to that beam.
    rows = b.add(b.mul(b.iota((batch, width)), width), b.cast(parents, I64))
    places = b.select(b.lt(parents, width), b.add(b.mul(rows, blank + 1), b.cast(beams.label, I64)), -1)
    inherited = b.select(b.lt(parents, width), b.gather(children, places), -inf)
    children = scatter_rows(b, children, places, b.full(places.shape, -inf, chances.dtype), "assign")
    children = b.reshape(children, labels.shape)
    in_label = _log_sum(b, b.add(beams.ends_in_label, b.gather(chances, beams.label, 1, 1)), inherited)
    in_blank = b.add(beams.total, b.slice_axis(chances, 1, blank, 1))
    stays = _log_sum(b, in_blank, in_label)

    count = dims.minimum(width + 2, blank + 1)  # the blank and a repeat may be among the likeliest
    likely = b.cast(b.slice_axis(b.argsort(chances, descending=True), 1, 0, count), I32)
    best = b.gather(children, likely, 2, 1)
    best = b.select(expanded(b, _passed_over(b, beams, parents, stays, children, best), 2), -inf, best)
    scores = b.concat([stays, b.reshape(best, (batch, width * count))], 1)
    chosen = b.cast(b.slice_axis(b.argsort(scores, descending=True), 1, 0, width), I32)
    total, is_new, child = b.gather(scores, chosen, 1, 1), b.ge(chosen, width), b.sub(chosen, width)
    sources = b.select(is_new, b.div(child, count), chosen)
    old = _Beams(*(b.gather(item, sources, 1, 1) for item in (stays, in_blank, in_label, *beams[3:])))
    label = b.select(is_new, b.gather(likely, b.apply(scalars.REM, child, count), 1, 1), old.label)
    mixed = b.mul(b.add(old.key, b.cast(label, U64)), _MIXER)
    mixed = b.mul(b.apply(scalars.XOR, mixed, b.apply(scalars.SHIFT_RIGHT, mixed, 32)), _MIXER)
    is_past = b.ge(b.iota(old.path.shape, 2, I32), expanded(b, old.length, 2))
    return _Beams(
        total,
        b.select(is_new, -inf, old.ends_in_blank),
        b.select(is_new, total, old.ends_in_label),
        label,
        b.select(is_new, mixed, old.key),
        b.select(is_new, old.key, old.parent_key),
        b.add(old.length, b.cast(is_new, I32)),
        b.select(is_past, expanded(b, label, 2), old.path),
    )


@lowers("CTCBeamSearchDecoder")
def beam_search(
    b: TfBuilder, logits: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Value]:
    """The whole batch is searched at once. A sequence that has ended sees only blanks, which change nothing."""
    require(top_paths <= beam_width, "requested more paths than the beam width.")
    logits, is_live = _frames(b, logits, lengths, FailedPreconditionError)
    times, batch, classes = logits.shape
    only_blank = b.log(b.cast(b.eq(b.iota((classes,)), classes - 1), logits.dtype))
    chances, shape = b.select(expanded(b, is_live, 2), log_softmax(b, logits), only_blank), (batch, beam_width)
    root = b.log(b.cast(b.eq(b.iota(shape, 1), 0), logits.dtype))
    start = _Beams(
        root, root, b.full(shape, -inf, logits.dtype), b.full(shape, classes - 1, I32), b.full(shape, _MIXER, U64),
        b.full(shape, 0, U64), b.full(shape, 0, I32), b.full((*shape, times), 0, I32),
    )  # fmt: skip
    found = for_each(b, longest(b, lengths), start, lambda t, *old: _advance(b, _Beams(*old), take(b, chances, 0, t)))
    beams = _Beams(*(b.slice_axis(item, 1, 0, top_paths) for item in found))
    b.check(b.ne(beams.total, -inf), "Less leaves in the beam search than requested.")
    decoded = []
    for rank in range(top_paths):
        labels = take(b, beams.path, 1, rank)
        is_kept = b.lt(b.iota(labels.shape, 1, I32), b.slice_axis(beams.length, 1, rank, 1))
        decoded.append(_packed(b, labels, b.and_(is_kept, _is_new(b, labels)) if merge_repeated else is_kept))
    return [*(part for parts in zip(*decoded) for part in parts), beams.total]


def _arrivals(b: TfBuilder, states: Value, emitted: Value, first: Value, blank: Dim, *, merges: bool) -> Value:
    """The log chance of being in each state at each time, before it emits. `first` is the state before time 0."""
    is_label = b.ne(states, blank)
    may_stay = b.or_(b.not_(is_label), merges)
    may_skip = b.and_(is_label, b.ne(states, _delayed(b, states, 2, -1))) if merges else is_label

    def step(time: Dim, _: Value, before: Value) -> list[Value]:
        skipped = b.select(may_skip, _delayed(b, before, 2, -inf), -inf)
        arrived = _log_sum(b, b.select(may_stay, before, -inf), _delayed(b, before, 1, -inf), skipped)
        return [arrived, b.add(arrived, take(b, emitted, 0, time))]

    return recurrence(b, emitted.shape[0], [b.log(b.cast(first, emitted.dtype))] * 2, step)[0]


def _states(b: TfBuilder, labels: Value, is_given: Value, classes: Dim, blank: Dim) -> tuple[Value, Value]:
    """Each row's labels with blanks around and between them, and the place of its last blank."""
    batch, width = labels.shape[0], 2 * labels.shape[1] + 1
    is_null = b.and_(is_given, b.or_(b.eq(labels, blank), b.ge(labels, classes)))
    is_kept = b.and_(is_given, b.not_(is_null))
    b.check(b.or_(b.not_(is_kept), b.ge(labels, 0)), "All labels must be nonnegative integers, got ", labels)
    is_late = b.and_(is_kept, b.gt(b.scan(b.cast(is_null, I64), 1), 0))
    b.check(b.not_(is_late), "Saw a non-null label ", labels, " following a null label, among classes: ", classes)
    doubled = b.mul(b.cast(is_kept, I64), 2)
    places = b.select(is_kept, b.add(b.mul(b.iota(labels.shape), width), b.sub(b.scan(doubled, 1), 1)), -1)
    states = scatter_rows(b, b.full((batch * width,), blank, I32), places, labels, "assign")
    return b.reshape(states, (batch, width)), b.reduce(doubled, [1], keep_dims=True)


@lowers("CTCLoss", blank_is_last=True)
@lowers("CTCLossV2", blank_is_last=False)
def loss(
    b: TfBuilder, logits: Value, indices: Value, values: Value, lengths: Value, *, blank_is_last: bool,
    preprocess_collapse_repeated: bool, ctc_merge_repeated: bool, ignore_longer_outputs_than_inputs: bool,
) -> list[Value]:  # fmt: skip
    """The forward-backward algorithm. Going backwards is going forwards through the reversed times and states."""
    logits, is_live = _frames(b, logits, lengths, InvalidArgumentError)
    times, batch, classes = logits.shape
    blank, lengths = (classes - 1) * blank_is_last, b.require_shape(lengths, (batch,))
    b.check(b.ge(lengths, 0), "sequence_length must not be negative, got ", lengths)
    rows = take(b, indices := b.require_shape(indices, (DYNAMIC, 2)), 1, 0)
    b.check(within(b, rows, batch), "labels batch index must be between 0 and ", batch, " but saw: ", rows)
    sizes = b.dims((batch, count_to_cover(b, take(b, indices, 1, 1))))
    values = b.require_shape(values, rows.shape, "labels_indices and labels_values must have the same number of rows")
    labels, marks = (
        sparse_to_dense(b, indices, sizes, items, b.constant(0, I32), validate_indices=True)
        for items in (values, b.constant(1, I32))
    )
    needed, is_given = b.reduce(marks, [1]), b.ne(marks, 0)
    if blank_is_last:  # cuDNN has no such rule
        b.check(b.gt(needed, 0), "Labels length is zero in batch ", b.iota((batch,)))
    if not ignore_longer_outputs_than_inputs:
        shortage = ("Not enough time for target transition sequence (required: ", needed, ", available: ", lengths, ")")
        b.check(b.le(needed, lengths), *shortage, "; ignore_longer_outputs_than_inputs skips such a sequence")
    if preprocess_collapse_repeated:
        is_given = b.and_(is_given, _is_new(b, labels))
    states, last = _states(b, labels, is_given, classes, blank)

    chances, places = log_softmax(b, logits), b.iota(states.shape, 1)
    columns = b.add(b.mul(b.iota(states.shape), classes), b.cast(states, I64))
    emitted = b.gather(b.reshape(chances, (times, batch * classes)), columns, 1)
    resting = b.log(b.cast(b.eq(places, last), logits.dtype))
    emitted = b.select(b.and_(expanded(b, is_live, 2), b.le(places, last)), emitted, resting)
    arrivals = functools.partial(_arrivals, b, blank=blank, merges=ctc_merge_repeated)
    back = arrivals(flipped(b, states, [1]), flipped(b, emitted, [0, 2]), flipped(b, b.eq(places, last), [1]))
    onwards = b.add(flipped(b, back, [0, 2]), emitted)
    starts = b.pad(take(b, onwards, 0, 0), (0, 0), (batch, 2), -inf)
    total = _log_sum(b, take(b, starts, 1, 0), take(b, starts, 1, 1))

    through = b.add(arrivals(states, emitted, b.eq(places, 0)), onwards)
    shares = b.select(b.eq(through, -inf), 0, b.exp(b.sub(through, expanded(b, total, 1))))
    expected = b.full((batch * classes, times), 0, logits.dtype)
    expected = b.scatter(expected, flattened(b, columns), merged_rows(b, b.move_axis(shares, 0, 2), 2), "add")
    slopes = b.sub(b.exp(chances), b.reshape(b.transpose(expected, (1, 0)), logits.shape))
    counts = b.and_(b.gt(lengths, 0), b.le(needed, lengths))
    return [b.select(counts, b.neg(total), 0), b.select(expanded(b, b.and_(is_live, counts), 2), slopes, 0)]


@gradient_of("CTCLoss", "CTCLossV2")
def _loss_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [g.dys[0] and b.mul(expanded(b, g.dys[0], 1), b.node("PreventGradient", g.outputs[1]))]
