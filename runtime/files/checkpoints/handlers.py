"""The ops that `tf.train.Saver` is made of."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, OpError
from graphkiln.ir.types import dtype_of
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.files.checkpoints.first_format import FirstFormatReader, write_first_format
from graphkiln.runtime.files.checkpoints.reading import CheckpointReader
from graphkiln.runtime.files.checkpoints.writing import SavedTensor, merge_checkpoints, write_parts
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.state.elements import scalar_of


def _path(prefix: Array) -> str:
    if prefix.size != 1:
        raise InvalidArgumentError(f"Input prefix should have a single element, got {prefix.size} instead.")
    return os.fsdecode(prefix.item())


def _has_index(prefix: str, files: FileAccess) -> bool:
    return os.path.exists(files.readable_path(f"{prefix}.index"))


def _require_one_each(names: Array, specs: Array, count: int) -> None:
    if not names.size == specs.size == count:
        raise InvalidArgumentError(f"Got {names.size} tensor names and {specs.size} slices, but {count} tensors.")


def _save(call: HostCall, files: FileAccess, prefix: Array, names: Array, *rest: Array) -> list[Array]:
    specs, *tensors = (np.full(names.size, b"", object), *rest) if call.handler == "io.Save" else rest
    _require_one_each(names, specs, len(tensors))
    for name, tensor in zip(names.flat, tensors):
        if tensor.dtype == object and not all(isinstance(item, bytes) for item in tensor.flat):
            raise InvalidArgumentError(f"{bytes_to_text(name)} is a handle or a variant, which cannot be saved")
    write = write_parts if call.handler == "io.SaveV2" else write_first_format
    numbers = call.attrs.get("data_types") or itertools.repeat(None)
    write(_path(prefix), map(SavedTensor, names.flat, tensors, map(bytes_to_text, specs.flat), numbers), files)
    return []


def _reader(path: str, files: FileAccess) -> CheckpointReader | FirstFormatReader:
    if _has_index(path, files):
        return CheckpointReader(path, files.open)
    if not (parts := files.matching(path)):
        raise NotFoundError(f"Failed to find any matching files for {path}")
    return FirstFormatReader(path, map(os.fsdecode, parts), files.open)


def _restore(call: HostCall, files: FileAccess, prefix: Array, names: Array, specs: Array) -> list[Array]:
    path = _path(prefix)
    _require_one_each(names, specs, len(call.result_types))
    reader = _reader(path, files)
    tensors = [reader.read(name, bytes_to_text(spec)) for name, spec in zip(names.flat, specs.flat)]
    for name, tensor, type_ in zip(names.flat, tensors, call.result_types):
        if (found := dtype_of(tensor.dtype)) != (expected := dtypes.element_of(type_)):
            raise InvalidArgumentError(
                f"tensor_name = {bytes_to_text(name)}; expected dtype {dtypes.tf_name(expected)} does not equal "
                f"original dtype {dtypes.tf_name(found)}"
            )
    return [np.array(tensor, order="C") for tensor in tensors]


def _merge(call: HostCall, files: FileAccess, prefixes: Array, destination: Array) -> list[Array]:
    paths, merged = list(map(os.fsdecode, prefixes.flat)), _path(destination)
    if call.attrs["allow_missing_files"]:
        paths = [path for path in paths if _has_index(path, files)]
    if not paths:
        raise NotFoundError("At least one prefix checkpoint file must exist, but none existed.")
    merge_checkpoints(paths, merged, files)
    for folder in {os.path.dirname(path) for path in paths if call.attrs["delete_old_dirs"]} - {
        os.path.dirname(merged)
    }:
        with contextlib.suppress(OSError, OpError):  # it stays if it holds more, or is the allowed folder itself
            files.writable_path(os.path.dirname(files.writable_path(folder)))
            os.rmdir(files.writable_path(folder))
    return []


def _sharded_name(call: HostCall, files: FileAccess, *operands: Array) -> list[Array]:
    if any(operand.ndim for operand in operands):
        raise InvalidArgumentError("the base name and the numbers of a sharded file must be scalars")
    base, *shard, shards = (operand.item() for operand in operands)
    return [scalar_of(b"%s-%s-of-%05d" % (base, b"%05d" % shard[0] if shard else b"?????", shards))]


_HANDLERS: dict[str, Callable[..., Sequence[Array]]] = {
    **dict.fromkeys(("io.Save", "io.SaveSlices", "io.SaveV2"), _save),
    **dict.fromkeys(("io.Restore", "io.RestoreSlice", "io.RestoreV2"), _restore),
    **dict.fromkeys(("io.ShardedFilename", "io.ShardedFilespec"), _sharded_name),
    "io.MergeV2Checkpoints": _merge,
}


@binds(*_HANDLERS)
def _bind(call: HostCall, host: Host) -> Handler:
    return functools.partial(_HANDLERS[call.handler], call, host.resources.files)
