"""Parses a GraphDef, a MetaGraphDef or a SavedModel: binary, text, or a live message or graph."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class
from graphkiln.frontend.other_formats import reject_other_formats
from graphkiln.frontend.source import ModelFile, Source
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.streaming import stream_graph_def
from graphkiln.ir.attributes import Array, OpaqueTensor
from graphkiln.ir.errors import DataLossError, InvalidArgumentError
from graphkiln.ir.location import Location

GRAPH_DEF, META_GRAPH, SAVED_MODEL = "GraphDef", "MetaGraphDef", "SavedModel"

_KINDS_BY_FIRST_WORD = {
    **dict.fromkeys(("node", "library", "versions", "version", "debug_info"), GRAPH_DEF),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), SAVED_MODEL),
    **dict.fromkeys(("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def"), META_GRAPH),
}
_OP_TYPE = re.compile(r"[A-Za-z_][^\x00-\x20]*\Z")
_CHECKPOINT_PART = re.compile(r"(\.index|\.ckpt(-\d+)?|-\d{5}-of-\d{5})$")


@dataclass
class TensorFlowFile(ModelFile):
    kind: str
    content: Proto
    """A message of that kind."""
    is_text: bool = False
    values: dict[str, Array | OpaqueTensor] = field(default_factory=dict)
    """By node name, the values of the large Consts that were taken out of `content` as it was read."""

    @property
    def format(self) -> str:
        return f"{self.kind} ({'text' if self.is_text else 'binary'})"

    @property
    def is_cacheable(self) -> bool:
        return self.kind != META_GRAPH

    @staticmethod
    def parts(path: Path) -> list[Path]:
        beside = (f for f in path.parent.iterdir() if _CHECKPOINT_PART.search(f.name) or f"{f.name}.meta" == path.name)
        return [path, *path.parent.glob("variables/*"), *beside]

    @functools.cached_property
    def meta_graphs(self) -> list[Proto]:
        return (
            list(self.content.meta_graphs) if self.kind == SAVED_MODEL else [self.content] * (self.kind == META_GRAPH)
        )

    @functools.cached_property
    def graph(self) -> GraphIndex:
        """The nodes of a source that is a plain GraphDef."""
        return GraphIndex(self.content, self.values)


def parse(source: Source) -> TensorFlowFile | None:
    if source.path and source.split_weights and (streamed := stream_graph_def(source.path)):
        return TensorFlowFile(source.label, source.path, GRAPH_DEF, streamed[0], values=streamed[1])
    if not isinstance(source.given, Path | bytes | str):
        return of_message(source.given)
    reject_other_formats(source.data, source.label)
    return _parse_binary(source) if source.text is None else _parse_text(source, source.text)


def of_message(given: Any) -> TensorFlowFile | None:
    """Of a message, or of anything with `as_graph_def()`."""
    graph = given if hasattr(given, "as_graph_def") else getattr(given, "graph", None)
    message = graph.as_graph_def() if graph is not None and hasattr(graph, "as_graph_def") else given
    kind = getattr(getattr(message, "DESCRIPTOR", None), "name", None)
    if kind not in (GRAPH_DEF, META_GRAPH, SAVED_MODEL):
        return None
    if not isinstance(message, message_class(kind)):
        message = message_class(kind).FromString(message.SerializeToString())
    return TensorFlowFile(f"<{kind}>", None, kind, message)


def _parse_binary(source: Source) -> TensorFlowFile:
    data, label = source.data, source.label
    # The first field tells them apart, but for the two whose first field is a message.
    kinds = (SAVED_MODEL,) if data[0] == 0x08 else (GRAPH_DEF, META_GRAPH, SAVED_MODEL)
    damaged = False
    for kind in kinds:
        try:
            message = message_class(kind).FromString(data)
        except (DecodeError, UnicodeDecodeError):
            damaged = True
            continue
        if _is_plausible(kind, message):
            return TensorFlowFile(label, source.path, kind, message)
    if damaged and data[0] in b"\x08\x0a\x12\x22":
        raise DataLossError(
            f"{label}: Could not parse input proto: the file begins like a TensorFlow model, but is truncated or"
            f" damaged ({len(data):,} bytes). Copy or download it again, in binary mode"
        )
    raise _not_a_model(label)


def _not_a_model(label: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{label}: Could not parse input proto: expected a GraphDef, a MetaGraphDef, a SavedModel or MLIR text"
    )


def _is_plausible(kind: str, message: Proto) -> bool:
    """Protobuf skips unknown fields, so bytes of one kind often parse as another."""
    if kind == SAVED_MODEL:
        return any(meta.HasField("graph_def") for meta in message.meta_graphs)
    if kind == META_GRAPH:
        return bool(message.graph_def.node) and _is_plausible(GRAPH_DEF, message.graph_def)
    if message.node:
        return bool(message.node[0].name and _OP_TYPE.match(message.node[0].op))
    functions = message.library.function
    return bool(functions[0].signature.name) if functions else message.HasField("versions")


def _parse_text(source: Source, text: str) -> TensorFlowFile:
    label, (word, start) = source.label, source.first_word()
    if word is None:
        raise InvalidArgumentError(f"{label}: the file is empty, but for blanks and comments")
    if word not in _KINDS_BY_FIRST_WORD:
        error = _not_a_model(label)
        line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
        reason = f"{error.reason.removeprefix(f'{label}: ')}, found {word[:40]!r}"
        raise InvalidArgumentError(reason, Location(file=label, line=line, column=column))
    kind = _KINDS_BY_FIRST_WORD[word]
    message = message_class(kind)()
    try:
        # The schema has every field of a graph, where a misspelt one must not pass, but not all of what wraps it.
        text_format.Parse(text, message, allow_unknown_field=kind != GRAPH_DEF)
    except text_format.ParseError as error:
        line, column = error.GetLine() or text.count("\n") + 1, error.GetColumn() or 1
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error)).replace("graphkiln.tensorflow.", "")
        position = Location(file=label, line=line, column=column)
        raise InvalidArgumentError(f"Could not parse input proto: {reason[:200]}", position) from None
    except (RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"{label}: Could not parse input proto: {error}") from None
    return TensorFlowFile(label, source.path, kind, message, is_text=True)
