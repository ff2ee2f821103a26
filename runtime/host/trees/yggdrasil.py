"""Reads the files in which TensorFlow Decision Forests keeps a model."""

from __future__ import annotations

import io
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln._formats.text import decompressed
from graphkiln.dialects.tf.trees import Link, Test
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import DataLossError, UnimplementedError
from graphkiln.ir.limits import check_allocation
from graphkiln.runtime.host.arrays import objects
from graphkiln.runtime.host.trees.layout import Split, Tree, joined, laid_out
from graphkiln.runtime.host.trees.messages import parsed

_CLASSIFICATION, _REGRESSION, _RANKING = 1, 2, 3
_OTHER_TASKS = {4: "categorical uplift", 5: "numerical uplift", 6: "anomaly detection"}
_NUMERICAL, _BOOLEAN, _CATEGORICAL = 0, 2, 4
"""Their places among the features of the walk. After each of the first two comes a copy in which NaN is greatest."""
_KIND_OF_COLUMN = {1: _NUMERICAL, 9: _NUMERICAL, 7: _BOOLEAN, 4: _CATEGORICAL}
_CATEGORICAL_SET = 5
_LINK_OF_LOSS = {1: Link.SIGMOID, 6: Link.SIGMOID, 3: Link.SOFTMAX, 7: Link.EXP} | dict.fromkeys(
    (2, 4, 5, 8, 9), Link.IDENTITY
)
_HEADERS = {b"GRADIENT_BOOSTED_TREES": "BoostingHeader", b"RANDOM_FOREST": "BaggingHeader"}
_ABOVE_INFINITY = 0x7F800000


def _unsupported(what: str) -> UnimplementedError:
    return UnimplementedError(f"the decision forest has {what}, which graphkiln does not support")


def _flag(message: Proto, name: str) -> int:
    """A field whose default is 1."""
    return int(getattr(message, name)) if message.HasField(name) else 1


def _blobs(data: bytes, name: str) -> Iterator[bytes]:
    """After a header of eight bytes, each has its length in four."""
    if data[:2] != b"BS":
        raise DataLossError(f"{name} is not a sequence of nodes")
    stream = io.BytesIO(decompressed(data[8:], name) if data[2:5] == b"\1\0\1" else data[8:])
    while length := stream.read(4):
        if len(blob := stream.read(size := int.from_bytes(length, "little"))) < size:
            raise DataLossError(f"{name} is truncated")
        yield blob


class DecisionForest:
    """`read` gives a file of the model by the end of its name."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        model = parsed("ModelHeader", read("header.pb"), "the header of the decision forest")
        self._columns = parsed("DataSpecification", read("data_spec.pb"), "the columns of the decision forest").columns
        if model.name not in _HEADERS:
            raise _unsupported(f"the type {bytes_to_text(model.name)}")
        if model.task not in (_CLASSIFICATION, _REGRESSION, _RANKING):
            raise _unsupported(f"the task {_OTHER_TASKS.get(model.task, model.task)}")
        if not all(0 <= column < len(self._columns) for column in (model.label, *model.input_features)):
            raise DataLossError("the decision forest names a column that it does not describe")
        self._places, self._members, self._offsets = self._places_of(model), bytearray(), dict[bytes, int]()
        header = parsed(
            _HEADERS[model.name], read(f"{model.name.decode().lower()}_header.pb"), "the header of the trees"
        )
        is_boosted, labels = model.name != b"RANDOM_FOREST", self._labels(model)
        groups, value, link = 1, lambda node: [node.regressor.top_value], Link.IDENTITY
        if is_boosted:
            if header.loss not in _LINK_OF_LOSS:
                raise _unsupported(f"the loss number {header.loss}")
            groups, link = _flag(header, "trees_per_round"), link if header.gives_logits else _LINK_OF_LOSS[header.loss]
        elif model.task == _CLASSIFICATION:
            value = lambda node: _shares(node.classifier, len(labels), _flag(header, "winner_takes_all"))  # noqa: E731
        if groups < 1 or header.trees % groups:
            raise DataLossError(f"the decision forest cannot have {header.trees} trees in rounds of {groups}")
        nodes = _nodes(read, header)
        forest = joined(
            [self._tree(nodes, value, number) for number in range(header.trees)], groups, bytes(self._members)
        )
        counts = [self._count(column) for column, (kind, _) in self._places.items() if kind == _CATEGORICAL]
        bias = np.array(header.initial_predictions if is_boosted else [0] * len(labels), np.float32)
        divisor = np.array(1 if is_boosted else header.trees, np.float32)
        self._arrays = [*forest, np.array(counts, np.int32), bias, divisor, np.array(link, np.int32), objects(labels)]

    def arrays(self) -> list[Array]:
        return self._arrays

    def _places_of(self, model: Proto) -> dict[int, tuple[int, int]]:
        """For each input column, its kind and its place among those of that kind."""
        places, counters = {}, {kind: itertools.count() for kind in _KIND_OF_COLUMN.values()}
        for number in sorted(model.input_features):
            column = self._columns[number]
            if (kind := _KIND_OF_COLUMN.get(column.type)) is None:
                what = "categorical set" if column.type == _CATEGORICAL_SET else f"type {column.type}"
                raise _unsupported(f"the {what} feature '{bytes_to_text(column.name)}'")
            places[number] = kind, next(counters[kind])
        return places

    def _count(self, column: int) -> int:
        if not 0 <= (count := int(self._columns[column].categorical.count)) < 1 << 24:
            raise _unsupported(f"a column of {count} categories")
        return count

    def _labels(self, model: Proto) -> list[bytes]:
        """Category 0 is for unknown values, and is never predicted."""
        if model.task != _CLASSIFICATION:
            return [b""]
        names = {item.value.index: item.key for item in self._columns[model.label].categorical.items}
        labels = [names.get(number, b"%d" % number) for number in range(1, self._count(model.label))]
        return [b"logit"] if len(labels) == 2 and not _flag(model, "gives_probabilities") else labels

    def _tree(self, nodes: Iterator[Proto], value: Callable[[Proto], Sequence[float]], number: int) -> Tree:
        """Each split is followed by the nodes where its condition is false, and then by the others."""
        splits, values, unfinished = list[Split | None](), list[Sequence[float]](), []
        for node in nodes:
            is_split = node.HasField("split")
            splits.append(Split(*self._test(node.split), len(splits) + 1, 0) if is_split else None)
            values.append(() if is_split else value(node))
            if split := splits[-1]:
                unfinished.append((len(splits) - 1, split))
            elif unfinished:
                parent, split = unfinished.pop()
                splits[parent] = split._replace(second=len(splits))
            else:
                return laid_out(splits, values, f"tree {number}")
        raise DataLossError(f"the nodes of the decision forest end within tree {number}")

    def _test(self, split: Proto) -> tuple[Test, int, int, int]:
        condition, how = split.condition, split.condition.WhichOneof("kind")
        if how in ("oblique", "vector_sequence", None):
            raise _unsupported(f"{how or 'unknown'} splits")
        kind, place = self._places.get(split.attribute, (None, 0))
        if kind is None or (how != "missing" and (kind == _CATEGORICAL) != (how in ("contains", "bitmap"))):
            raise DataLossError(f"the decision forest has a '{how}' split that does not suit column {split.attribute}")
        if kind == _CATEGORICAL:
            count = self._count(split.attribute)
            bits = int.from_bytes(condition.bitmap.bits, "little") & (1 << count) - 1
            bits |= sum({1 << item for item in condition.contains.value if 0 <= item < count})
            bitmap = (bits | (split.if_missing or how == "missing") << count).to_bytes(count // 8 + 1, "little")
            if self._offsets.setdefault(bitmap, len(self._members)) == len(self._members):
                self._members += bitmap
                check_allocation(len(self._members), "the categories of the decision forest")
            return Test.MEMBER, kind, place, self._offsets[bitmap]
        if how == "missing":
            return Test.GREATER, kind + 1, place, _ABOVE_INFINITY
        least = 0.5 if how == "true" else condition.higher.threshold
        if how == "discretized_higher":
            edges, bucket = self._columns[split.attribute].discretized.value, condition.discretized_higher.index
            least = -np.inf if bucket < 1 else edges[bucket - 1] if bucket <= len(edges) else np.inf
        bits = int(np.float32(abs(least)).view(np.int32))
        return Test.GREATER, kind + split.if_missing, place, (-bits if least < 0 else bits) - 1


def _shares(leaf: Proto, classes: int, is_vote: int) -> list[float]:
    if is_vote:
        return [float(leaf.top_value == number + 1) for number in range(classes)]
    return [count / (leaf.distribution.sum or 1) for count in leaf.distribution.counts[1:]]


def _nodes(read: Callable[[str], bytes], header: Proto) -> Iterator[Proto]:
    if not header.node_format.startswith(b"BLOB_SEQUENCE"):
        raise _unsupported(f"nodes in the format {bytes_to_text(header.node_format) or 'TFE_RECORDIO'}")
    for shard in range(header.shards):
        name = f"nodes-{shard:05}-of-{header.shards:05}"
        yield from (parsed("ForestNode", blob, f"a node in {name}") for blob in _blobs(read(name), name))
