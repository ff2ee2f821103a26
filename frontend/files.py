"""Finds out what a source is by its content, whatever its name, and parses it."""

from __future__ import annotations

import functools
import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class
from graphkiln._formats.text import as_text, decompressed, read_file
from graphkiln.frontend.names import near_names
from graphkiln.frontend.other_formats import reject_other_formats
from graphkiln.frontend.saved import Saved, is_kiln
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.streaming import stream_graph_def
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array, OpaqueTensor
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError
from graphkiln.ir.location import Location
from graphkiln.runtime.files.access import reporting
from graphkiln.runtime.native.container import MAGIC, Container

GRAPH_DEF, META_GRAPH, SAVED_MODEL, MLIR = "GraphDef", "MetaGraphDef", "SavedModel", "MLIR"

_FIRST_WORD = re.compile(r"(?:\s+|#(?![\w$.]+\s*=\s*(?:#gk\.|loc\())[^\n]*)*+(//|[\w.]+|\S)?")
_KINDS_BY_FIRST_WORD = {
    **dict.fromkeys(("node", "library", "versions", "version", "debug_info"), GRAPH_DEF),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), SAVED_MODEL),
    **dict.fromkeys(("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def"), META_GRAPH),
    **dict.fromkeys(("module", "func.func", "//", "#", '"'), MLIR),
}
_OP_TYPE = re.compile(r"[A-Za-z_][^\x00-\x20]*\Z")


@dataclass
class ModelFile:
    """A parsed source: a protobuf message of the kind named, or the text of MLIR."""

    label: str
    kind: str
    content: Any
    is_text: bool = False
    path: Path | None = None
    values: dict[str, Array | OpaqueTensor] = field(default_factory=dict)
    """By node name, the values of the large Consts that were taken out of `content` as it was read."""
    saved: Saved | None = None
    """The rest of the .kiln file that the text came from. Its machine code is never read here."""

    @property
    def format(self) -> str:
        if self.saved:
            return "graphkiln (.kiln)"
        return self.kind if self.kind == MLIR else f"{self.kind} ({'text' if self.is_text else 'binary'})"

    @functools.cached_property
    def meta_graphs(self) -> list[Proto]:
        return (
            list(self.content.meta_graphs) if self.kind == SAVED_MODEL else [self.content] * (self.kind == META_GRAPH)
        )

    @functools.cached_property
    def graph(self) -> GraphIndex:
        """The nodes of a source that is a plain GraphDef."""
        return GraphIndex(self.content, self.values)


@limits.compiling()
def read_model(source: Any, *, split_weights: bool = False) -> ModelFile:
    """Parse a path, the bytes of a file, a protobuf message, or anything with `as_graph_def()`.

    `split_weights` halves the memory that a large GraphDef takes, but its `content` then lacks the `values`.
    """
    if isinstance(source, ModelFile):
        return source
    if isinstance(source, str) and "\n" in source:
        return parse_text(source, "<text>")
    if isinstance(source, str | os.PathLike):
        path = _model_path(Path(os.fsdecode(source)))
        if is_kiln(path):
            with reporting(str(path)), open(path, "rb") as stream:
                return of_saved(Saved.of(Container.map(stream, str(path))), str(path), path)
        if streamed := stream_graph_def(path) if split_weights else None:
            return ModelFile(str(path), GRAPH_DEF, streamed[0], path=path, values=streamed[1])
        model = parse_bytes(read_file(path), str(path))
        model.path = path
        return model
    if isinstance(source, bytes | bytearray | memoryview):
        return parse_bytes(bytes(source), "<bytes>")
    graph = source if hasattr(source, "as_graph_def") else getattr(source, "graph", None)
    message = graph.as_graph_def() if graph is not None and hasattr(graph, "as_graph_def") else source
    kind = getattr(getattr(message, "DESCRIPTOR", None), "name", None)
    if kind not in (GRAPH_DEF, META_GRAPH, SAVED_MODEL):
        raise InvalidArgumentError(
            f"expected a path, bytes, a GraphDef or something with as_graph_def(), got {type(source).__name__}"
        )
    if not isinstance(message, message_class(kind)):
        message = message_class(kind).FromString(message.SerializeToString())
    return ModelFile(f"<{kind}>", kind, message)


def of_saved(saved: Saved, label: str, path: Path | None = None) -> ModelFile:
    return ModelFile(label, MLIR, saved.text, is_text=True, path=path, saved=saved)


def _model_path(path: Path) -> Path:
    """The file to read: `path`, or the `saved_model.pb` in it."""
    if not os.path.exists(path) and os.path.exists(os.path.expanduser(path)):
        path = path.expanduser()
    if not os.path.isdir(path):
        if not os.path.lexists(path) and os.access(path.parent, os.R_OK | os.X_OK) and path.parent.is_dir():
            raise NotFoundError(f"{path}: no such file or folder{near_names(path.name, os.listdir(path.parent))}")
        return path
    files = {file.name.lower(): file for file in sorted(path.glob("*"))}
    for name in ("saved_model.pb", "saved_model.pbtxt", "saved_model.pb.gz", "saved_model.pbtxt.gz"):
        if name in files:
            return files[name]
    inside = [file.parent for file in sorted(path.glob("*/saved_model.pb*"))]
    inside += [file for name, file in files.items() if name.endswith((".pb", ".pbtxt", ".meta", ".mlir"))]
    hint = f"; did you mean {' or '.join(map(str, inside[:3]))}?" if inside else ""
    raise NotFoundError(f"{path}: this folder is not a SavedModel, as it has no saved_model.pb{hint}")


def parse_bytes(data: bytes, label: str) -> ModelFile:
    limits.check("file_bytes", len(data), f"{label} has {{}} bytes")
    data = decompressed(data, label)
    if not data:
        raise InvalidArgumentError(f"{label}: the file is empty")
    if data.startswith(MAGIC):
        return of_saved(Saved.of(Container.read(io.BytesIO(data), label)), label)
    reject_other_formats(data, label)
    # A MetaGraphDef with an empty meta_info_def begins as a line feed does in UTF-16.
    if not data.startswith(b"\n\0\x12") and (text := as_text(data, label)) is not None:
        return parse_text(text, label)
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
            return ModelFile(label, kind, message)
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


def parse_text(text: str, label: str) -> ModelFile:
    match = _FIRST_WORD.match(text)
    word = match[1] if match else None
    if word is None:
        raise InvalidArgumentError(f"{label}: the file is empty, but for blanks and comments")
    if word not in _KINDS_BY_FIRST_WORD:
        error = _not_a_model(label)
        start = match.start(1) if match else 0
        line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
        reason = f"{error.reason.removeprefix(f'{label}: ')}, found {word[:40]!r}"
        raise InvalidArgumentError(reason, Location(file=label, line=line, column=column))
    kind = _KINDS_BY_FIRST_WORD[word]
    if kind == MLIR:
        return ModelFile(label, kind, text, is_text=True)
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
    return ModelFile(label, kind, message, is_text=True)
