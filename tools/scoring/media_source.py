"""Images or sounds as records, one to a file. Threads decode the next batch while the model runs."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from graphkiln._formats.text import read_file
from graphkiln.ir import errors
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.cores import usable_cores
from graphkiln.tools.readers.media import image_axes, pixels_of, samples_of, sound_axes
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.folders import SOUNDS, Listing
from graphkiln.tools.scoring.source import Bad, Reading, Source
from graphkiln.tools.scoring.values import feeds_of

_BATCH_SIZE = 32
_MOST_THREADS = 8


class MediaSource(Source):
    """A record is the value with a batch axis of one, and then its kept columns. Its position is its path."""

    def __init__(self, files: Listing, needs: Needs, reading: Reading, batch_size: int | None) -> None:
        if len(needs.inputs) != 1:
            names = ", ".join(f"'{spec.name}'" for spec in needs.inputs)
            raise InvalidArgumentError(f"{files.kind} feed one input, but the model takes {names}; give --input too")
        if needs.kept or needs.renamed:
            raise InvalidArgumentError(f"{files.kind} have no columns for --keep or --column")
        self._files, self._reading, self._spec = files, reading, needs.inputs[0]
        self._is_sound, self._as_bytes = files.kind == SOUNDS, self._spec.dtype == object
        if self._as_bytes and reading.alters_media:
            raise InvalidArgumentError("the model takes each file's bytes, so --resize and --preprocess do not apply")
        self._features = [feature for feature in needs.features if feature.dtype == object]
        if needs.features and len(self._features) != 1:
            raise InvalidArgumentError("the model takes examples, and not with just one feature of bytes for the file")
        if self._as_bytes:  # a string of unknown rank is the scalar that TensorFlow's decoders take
            axes = dict(zip("n", self._spec.shape or ()))
        else:
            axes = (sound_axes if self._is_sound else image_axes)(self._spec)
        kept = ["file", "sample_rate"] if self._is_sound and not self._as_bytes else ["file"]
        super().__init__("", replace(needs, kept=kept, lacks_batch_axis="n" not in axes))
        # Photographs at their own sizes seldom go together, and a batch of them could take gigabytes.
        is_open = not reading.resize and any(extent is None for axis, extent in axes.items() if axis in "hwt")
        self.batch_size = batch_size or (1 if is_open else _BATCH_SIZE)

    @contextlib.contextmanager
    def decoding(self, batch_size: int, advance: Callable[[float], None]) -> Iterator[None]:
        """To iterate within."""
        threads = min(usable_cores(), _MOST_THREADS)
        self._pool, self._ahead, self._advance = ThreadPoolExecutor(threads), max(batch_size, threads), advance
        try:
            yield
        finally:
            self._pool.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        pending: deque[Future[tuple[Any, str]]] = deque()
        for path in self._files:
            pending.append(self._pool.submit(self._read, path))
            if len(pending) > self._ahead:
                yield pending.popleft().result()
                self._advance(1)
        while pending:
            yield pending.popleft().result()
            self._advance(1)

    def _read(self, path: str) -> tuple[Any, str]:
        more: list[Any] = []
        try:
            data = read_file(path)
            if self._as_bytes:
                value = np.array(data, object, ndmin=len(self._spec.shape or ()))
            elif self._is_sound:
                value, *more = samples_of(data, self._spec, self._reading)
            else:
                value = pixels_of(data, self._spec, self._reading)
        except (errors.FailedPreconditionError, errors.UnimplementedError):
            raise  # these would meet every file
        except errors.OpError as error:
            return Bad(InvalidArgumentError(error.reason.removeprefix(f"{path}: "))), path
        name = os.fsencode(path).decode(errors="backslashreplace")
        return (value if self.needs.is_batched else value[np.newaxis], name, *more), path

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        if self._features:
            return feeds_of(self.needs, {self._features[0]: [record[0].item() for record in records]}, len(records))
        if len({record[0].shape for record in records}) > 1:
            raise InvalidArgumentError("the files differ in size")
        return {self._spec.name or "": np.concatenate([record[0] for record in records])}

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        return [[record[at] for record in records] for at in range(1, len(records[0]))]

    def place(self, position: Any) -> str:
        return str(position)
