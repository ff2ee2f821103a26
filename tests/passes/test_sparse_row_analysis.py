"""The proof of independence through sparse and ragged tensors. Each verdict is checked by running batches."""

import itertools

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._batching import prove_rows
from graphkiln.runtime.batching.requests import RowLayout
from support.graph_builder import Graph, element

REQUESTS = [[b""], [b"1"], [b"3 1 3", b""], [b"", b"2 0 4 4 1"], [b"0 2"], [b"", b""]]


class Words:
    """The parts of a model that splits its texts into small numbers, as feature columns and Keras put them together."""

    def __init__(self):
        self.g = g = Graph()
        self.op, self.table = g.op, g.const(np.arange(10).reshape(5, 2) ** 2)
        self.indices, self.tokens, self.shape = g.op("StringSplitV2", g.placeholder("x", [None], object), self.text(""))
        self.ids = g.op("StringToNumber", self.tokens, out_type=element(np.int64))
        self.height, self.width = (g.op("GatherV2", self.shape, self.n(axis), self.n(0)) for axis in (0, 1))
        self.rows = self.column(self.indices, 0)

    def n(self, value):
        return self.g.const(value, np.int64)

    def text(self, value):
        return self.g.const(value.encode(), object)

    def column(self, indices, number):
        bounds = map(self.n, ([0, number], [0, number + 1], [1, 1]))
        return self.op("StridedSlice", indices, *bounds, begin_mask=1, end_mask=1, shrink_axis_mask=2)

    def kept(self, x, holds):
        return self.op("GatherV2", x, self.op("Reshape", self.op("Where", holds), self.n([-1])), self.n(0))

    def filled(self):
        is_kept = self.op("Greater", self.ids, self.n(0))
        parts = self.kept(self.indices, is_kept), self.kept(self.ids, is_kept), self.shape, self.n(2)
        return self.op("SparseFillEmptyRows", *parts)[:2]

    def embedded(self, indices, ids):
        distinct, places = self.op("Unique", ids)
        vectors = self.op("GatherV2", self.table, distinct, self.n(0))
        return self.op("SparseSegmentMean", vectors, places, self.column(indices, 0))

    def summed(self, values, rows=None, height=None):
        return self.op("UnsortedSegmentSum", values, rows or self.rows, height or self.height)

    def dense(self, padding=0, width=None, parts=None):
        indices, ids = parts or (self.indices, self.ids)
        return self.op(
            "SparseToDense", indices, self.op("Pack", [self.height, width or self.width]), ids, self.n(padding)
        )

    def indicator(self, padding=-1, off=0):
        hot = self.op("OneHot", self.dense(padding), self.g.const(5, np.int32), self.n(1), self.n(off))
        return self.op("Sum", hot, self.n([-2]))

    def padded(self, width, ids=None):
        operands = self.n([-1, width]), ids or self.ids, self.n(0), [self.height, self.rows]
        return self.op("RaggedTensorToTensor", *operands, row_partition_types=("FIRST_DIM_SIZE", "VALUE_ROWIDS"))

    def bag(self, pad_width=0, most=7):
        size = self.op("Minimum", self.height, self.op("Maximum", self.height, self.largest(self.rows)))
        ends = self.op("Cumsum", self.op("DenseBincount", self.rows, size, self.n([])), self.n(0))
        splits = self.op("ConcatV2", [self.n([0]), ends], self.n(0))
        texts = {"separator": " ", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": False}
        grams, splits = self.op("StringNGrams", self.tokens, splits, ngram_widths=(2,), pad_width=pad_width, **texts)
        ids = self.op("StringToHashBucketFast", grams, num_buckets=7)
        size = self.op("Minimum", self.n(most), self.op("Maximum", self.n(7), self.largest(ids)))
        return self.op("RaggedBincount", splits, ids, size, self.n([]))

    def crossed(self):
        options = {"hashed_output": True, "num_buckets": 5, "hash_key": 1}
        types = {"out_type": element(np.int64), "internal_type": element(np.int64)}
        return self.op("SparseCross", [self.indices] * 2, [self.ids] * 2, [self.shape] * 2, [], **options, **types)

    def largest(self, x):
        return self.op("Max", self.op("Mul", x, self.n(2)), self.n(0))

    def asserted(self, *comparison):
        check = self.op("Assert", self.op(*comparison), [self.ids])
        return self.op("Identity", self.summed(self.ids), after=[check])


def picked_from_dense(w):
    places = w.op("Where", w.op("Greater", dense := w.padded(3), w.n(1)))
    return w.summed(w.op("GatherNd", dense, places), w.column(places, 0))


INDEPENDENT = {
    "embedding column": lambda w: w.embedded(*w.filled()),
    "indicator column": lambda w: w.indicator(),
    "crossed column": lambda w: w.embedded(*w.op("SparseFillEmptyRows", *w.crossed(), w.n(0))[:2]),
    "dense to sparse": picked_from_dense,
    "fixed width": lambda w: w.dense(width=w.n(5)),
    "padded tokens": lambda w: w.padded(2),
    "bag of bigrams": lambda w: w.bag(),
    "counts of dense ids": lambda w: w.op("DenseBincount", w.padded(3), w.n(4), w.n([])),
    "asserted bound": lambda w: w.asserted("Less", w.largest(w.ids), w.n(99)),
}

MIXING = [
    ("SparseSegmentMean) leaves out", lambda w: w.embedded(w.indices, w.ids)),
    ("RaggedTensorToTensor) pads each", lambda w: w.padded(-1)),
    ("StringNGrams) pads an empty", lambda w: w.bag(pad_width=1)),
    ("Cumsum) combines", lambda w: w.padded(4, w.op("Cumsum", w.ids, w.n(0)))),
    ("Max) combines", lambda w: w.bag(most=99)),
    ("Max) combines", lambda w: w.asserted("Less", w.n(5), w.largest(w.ids))),
    ("Unique) gives positions", lambda w: w.summed(w.op("Unique", w.ids)[1])),
    ("Where) gives positions", lambda w: w.op("Where", w.op("Less", w.summed(w.ids), w.n(9)))),
    ("StringToNumber) gives a different", lambda w: w.ids),
    (
        "AddV2) accepts only some numbers of entries",
        lambda w: w.summed(w.op("AddV2", w.ids, w.kept(w.ids, w.op("Equal", w.ids, w.n(1))))),
    ),
    ("StringSplitV2) gives positions", lambda w: w.summed(w.rows)),
    ("UnsortedSegmentSum) moves", lambda w: w.summed(w.ids, w.column(w.indices, 1), w.n(5))),
    ("GatherV2) depends", lambda w: w.summed(w.op("GatherV2", w.ids, w.column(w.indices, 1), w.n(0)))),
    ("StringSplitV2) gives positions", lambda w: w.summed(w.op("GatherV2", w.ids, w.rows, w.n(0)))),
    (
        "GatherNd) pairs",
        lambda w: w.summed(w.op("GatherNd", w.padded(5), w.op("Pack", [w.op("ZerosLike", w.ids), w.ids], axis=1))),
    ),
    ("Max) combines", lambda w: w.op("DenseBincount", w.padded(3), w.op("Maximum", w.n(1), w.largest(w.ids)), w.n([]))),
    ("StringSplitV2) gives a size", lambda w: w.dense()),
    ("StringSplitV2) gives a size", lambda w: w.indicator(padding=0)),
    ("StringSplitV2) gives a size", lambda w: w.indicator(off=1)),
    ("StringSplitV2) gives a size", lambda w: w.op("Sum", w.dense(parts=w.filled()), w.n(1))),
]


def compiled(build):
    words = Words()
    y = build(words)
    return gk.compile(words.g.proto, ["x"], [y.name], target="reference")


def answer(model, texts):
    try:
        return model(np.array(texts, object)).tolist()
    except gk.errors.InvalidArgumentError:
        return None


def disagreements(model):
    """The pairs of requests whose batch runs, and does not give each the rows that it gets alone."""
    alone = [(texts, answer(model, texts)) for texts in REQUESTS]
    for (first, a), (second, b) in itertools.product(alone, alone):
        if (both := answer(model, first + second)) is not None and [both[: len(first)], both[len(first) :]] != [a, b]:
            yield first, second


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_entries_are_proved(name):
    model = compiled(INDEPENDENT[name])
    assert prove_rows(model) == RowLayout((True,), (0,))
    assert all(answer(model, texts) is not None for texts in REQUESTS)
    assert not list(disagreements(model))


@pytest.mark.parametrize(("reason", "build"), MIXING)
def test_what_depends_on_other_rows_is_refused(reason, build):
    model = compiled(build)
    assert reason in prove_rows(model)
    assert any(disagreements(model))


@pytest.mark.parametrize(
    ("names", "partner", "reason"), [([], 0, None), ([], 1, "numbers of entries"), ([b"name"], 0, "(ParseExample)")]
)
def test_each_parsed_feature_has_its_own_entries(names, partner, reason):
    """Two features may be equally long in a batch and not in a request. Names fix the number of records."""
    w = Words()
    operands = w.g.placeholder("records", [None], object), w.g.const(names, object), [w.text("a"), w.text("b")], [], []
    indices, _, *values, shape, _ = w.op("ParseExample", *operands, sparse_types=(w.ids.dtype,) * 2, dense_shapes=())
    height = w.op("GatherV2", shape, w.n(0), w.n(0))
    y = w.summed(w.op("Mul", values[0], values[partner]), w.column(indices, 0), height)
    found = prove_rows(gk.compile(w.g.proto, ["records"], [y.name], target="reference"))
    assert found == RowLayout((True,), (0,)) if reason is None else reason in found
