"""The checkpoints of TensorFlow 0.11 and earlier: sorted tables whose values are the tensors, as messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class
from graphkiln._formats.sorted_table import read_table, write_table
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.slice_specs import Slice, assemble, saved_shape, wanted_slice
from graphkiln.dialects.tf.tensors import list_elements, read_tensor, write_shape
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.files.checkpoints.writing import SavedTensor


def write_first_format(name: str, items: Iterable[SavedTensor], files: FileAccess) -> None:
    message = message_class("SavedTensorSlices")
    header = message(meta={"versions": {"producer": 1}})
    described: dict[bytes, Proto] = {}
    entries = {}
    for item in items:
        piece = item.slice()
        if piece.key(item.name) in entries:
            raise InvalidArgumentError(f"Adding duplicate key: {bytes_to_text(item.name)}")
        if item.name not in described:
            described[item.name] = header.meta.tensor.add(name=item.name, type=item.data_type)
            write_shape(described[item.name].shape, piece.shape)
        piece.to_proto(described[item.name].slice.add())
        entry = message(data={"name": item.name})
        piece.to_proto(entry.data.slice)
        list_elements(entry.data.data, item.value.ravel())
        entries[piece.key(item.name)] = entry.SerializeToString()
    with files.create(name) as stream:
        write_table(stream, {b"": header.SerializeToString(), **entries})


class FirstFormatReader:
    def __init__(self, pattern: str, parts: Iterable[str], open_file: Callable[[str], BinaryIO]) -> None:
        """`parts` are the files that `pattern` stands for."""
        self._pattern = pattern
        self._entries: dict[bytes, bytes] = {}
        self._described: dict[bytes, list[Proto]] = {}
        for name in parts:
            try:
                with open_file(name) as stream:
                    self._entries |= read_table(stream.read())
                header = message_class("SavedTensorSlices").FromString(self._entries.pop(b""))
            except (KeyError, ValueError, DecodeError):
                raise DataLossError(f"{name} is not a checkpoint, or is damaged") from None
            for tensor in header.meta.tensor:
                self._described.setdefault(tensor.name, []).append(tensor)
        self.keys = list(self._described)
        self.opened_bytes = sum(map(len, self._entries.values()))

    def read(self, key: bytes, slice_spec: str = "") -> Array:
        what = f"{bytes_to_text(key)} in {self._pattern}"
        if key not in self._described:
            raise NotFoundError(f'Tensor name "{bytes_to_text(key)}" not found in checkpoint files {self._pattern}')
        first = self._described[key][0]
        shape = saved_shape(first.shape, key)

        def read_piece(piece: Slice) -> Array:
            try:
                data = message_class("SavedTensorSlices").FromString(self._entries[piece.key(key)]).data.data
            except (KeyError, DecodeError):
                raise DataLossError(f"a slice of {what} is missing or damaged") from None
            data.dtype = first.type
            data.ClearField("tensor_shape")
            write_shape(data.tensor_shape, piece.own_shape)
            return np.asarray(read_tensor(data))

        saved = [Slice.from_proto(shape, piece) for tensor in self._described[key] for piece in tensor.slice]
        wanted = wanted_slice(slice_spec, shape, key)
        return assemble(wanted, dtypes.from_number(first.type), saved, read_piece, what, self.opened_bytes)
