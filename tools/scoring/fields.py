"""What a model needs of each record, and the names under which files have it."""

from __future__ import annotations

import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec
from graphkiln.dialects.tf.kinds import grouped_operands, op_type_of, resolved_attrs
from graphkiln.frontend.ports import RAGGED_VALUES
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.errors import InvalidArgumentError


@dataclass(frozen=True)
class Field:
    """An input of the model, or a feature of the examples that it parses."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None
    """That of one record's value."""
    is_optional: bool = False
    parts: tuple[Field, ...] = ()
    """Of a ragged input: the input for its values, then those for its row splits from the outermost."""

    @property
    def size(self) -> int | None:
        known = [extent for extent in self.shape or () if extent is not None]
        return math.prod(known) if self.shape is not None and len(known) == len(self.shape) else None


@dataclass
class Needs:
    """`inputs` are those that the records feed. `renamed` gives the columns of a field, and `kept` are copied."""

    inputs: Sequence[TensorSpec]
    renamed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    kept: Sequence[str] = ()
    module_of: Callable[[], Module] | None = None
    """Gives the model's IR, which tells what it parses of serialised examples."""
    lacks_batch_axis: bool = False
    """Whether the input's first axis is within one record, as the height of an image is."""

    @functools.cached_property
    def is_batched(self) -> bool:
        return not self.lacks_batch_axis and all(spec.shape != () for spec in self.inputs)

    @functools.cached_property
    def tensors(self) -> list[Field]:
        first = int(self.is_batched)
        return [Field(spec.name or "", spec.dtype, spec.shape and spec.shape[first:]) for spec in self.inputs]

    @property
    def takes_one_string(self) -> bool:
        return len(self.tensors) == 1 and self.tensors[0].dtype == object and self.tensors[0].size in (1, None)

    @functools.cached_property
    def features(self) -> list[Field]:
        """Empty unless the model's one input is of serialised examples."""
        if not self.takes_one_string or self.module_of is None:
            return []
        parsers = (op for op in self.module_of().walk() if op_type_of(op) in ("ParseExample", "ParseExampleV2"))
        return list({feature.name: feature for op in parsers for feature in _features_of(op)}.values())

    def fields_for(self, names: Sequence[str]) -> list[Field]:
        """What to read from a file that has these columns or keys."""
        first, tensors = self.tensors[0], self.whole_inputs(names)
        is_given = first.name in self.renamed or plain(first.name) in map(plain, names)
        wanted = tensors if is_given else self.features or tensors
        if strangers := self.renamed.keys() - {each.name for each in wanted}:
            known = ", ".join(each.name for each in wanted)
            raise InvalidArgumentError(f"--column names '{min(strangers)}', but the model takes {known}")
        return wanted

    def whole_inputs(self, names: Sequence[str]) -> list[Field]:
        """Integer vectors that are named as the row splits of an input are those, unless the file has them itself."""
        taken = {plain(name) for name in (*names, *self.renamed)}
        free = {
            each.name: each
            for each, spec in zip(self.tensors, self.inputs)
            if spec.shape == (None,) and spec.dtype in (np.int32, np.int64) and plain(each.name) not in taken
        }
        fields = {each.name: each for each in self.tensors}
        for values in self.tensors:
            name = values.name.removesuffix(f".{RAGGED_VALUES}")
            stem, first = (name, 1) if name == values.name else (f"{name}.row_splits", 0)
            spelled = (f"{stem}_{number}" for number in itertools.count(first))
            splits = [free.pop(each) for each in itertools.takewhile(free.__contains__, spelled)]
            if splits and values.name in fields:
                fields[values.name] = Field(name, values.dtype, None, parts=(values, *splits))
                for each in splits:
                    del fields[each.name]
        return list(fields.values())

    def is_named_in(self, names: Sequence[str]) -> bool:
        return any(self.positions(wanted, names) for wanted in self.fields_for(names))

    def positions(self, wanted: Field, names: Sequence[str]) -> list[int]:
        """The column with the field's name, or else those named like `x_0` and `x[1]`, by their numbers."""
        if wanted.name in self.renamed:
            found = [position_of(name, names) for name in self.renamed[wanted.name]]
            return [] if None in found else [position for position in found if position is not None]
        if (position := position_of(wanted.name, names)) is not None:
            return [position]
        pattern = re.compile(re.escape(plain(wanted.name)) + r"(\d+)")
        numbered = sorted(
            (int(match[1]), i) for i, name in enumerate(names) if (match := pattern.fullmatch(plain(name)))
        )
        numbers = [number for number, _ in numbered]
        is_run = len(numbers) > 1 and numbers[0] < 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        return [position for _, position in numbered] if is_run and not wanted.is_optional else []

    def describe(self, wanted: Field) -> str:
        return ", ".join(map(repr, self.renamed.get(wanted.name, [wanted.name])))


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).strip().removesuffix(":0").casefold())


def position_of(name: str, names: Sequence[str]) -> int | None:
    found = [i for i, other in enumerate(names) if other == name]
    found = found or [i for i, other in enumerate(names) if plain(other) == plain(name) != ""]
    if len(found) > 1:
        raise InvalidArgumentError(f"both '{names[found[0]]}' and '{names[found[1]]}' could be '{name}'; rename one")
    return found[0] if found else None


def _constant(value: Value) -> Array | None:
    while value.op is not None and op_type_of(value.op) in ("Identity", "Reshape"):
        value = value.op.operands[0]
    return value.op.attrs["value"] if value.op is not None and op_type_of(value.op) == "Const" else None


def _keys(group: Value | list[Value]) -> list[str]:
    arrays = map(_constant, group if isinstance(group, list) else [group])
    return [bytes_to_text(key) for array in arrays if array is not None for key in array.flat]


def _features_of(op: Operation) -> Iterator[Field]:
    attrs, (_, _, sparse, dense, *ragged, defaults) = resolved_attrs(op), grouped_operands(op)
    lists = [
        *zip(_keys(sparse), attrs["sparse_types"]),
        *zip(_keys(ragged[0] if ragged else []), attrs.get("ragged_value_types", ())),
    ]
    yield from (Field(key, dtype.numpy, None, is_optional=True) for key, dtype in lists)
    for key, default, shape in zip(_keys(dense), defaults if isinstance(defaults, list) else [], attrs["dense_shapes"]):
        extents = tuple(extent if isinstance(extent, int) else None for extent in shape.dims or ())
        is_required = (known := _constant(default)) is not None and not known.size and None not in extents
        yield Field(key, default.dtype.numpy, extents, is_optional=not is_required)
