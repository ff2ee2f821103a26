"""Runs a new version before it takes traffic, so that its first request pays for no page faults and no compilation."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from graphkiln._formats.compression import blocks_of
from graphkiln._formats.record_streams import tf_records
from graphkiln._serving.protocol.messages import decode
from graphkiln._serving.server.prediction_service import PredictionService
from graphkiln._serving.server.servable import Servable
from graphkiln.ir.errors import OpError, UnimplementedError

_MOST_RECORDS = 1000
_TRIAL_SECONDS = 2.0
_REQUEST_SECONDS = 600.0


def warm_up(servable: Servable, path: Path, service: PredictionService, rounds: int) -> None:
    """Replays the version's own warm-up requests, which must succeed; or else tries zeros, which need not."""
    file = path / "assets.extra" / "tf_serving_warmup_requests"
    if file.is_file():
        asyncio.run(_replay(servable, file, service, rounds))
    elif not servable.may_have_effects:
        asyncio.run(_try_zeros(servable))


def _records(file: Path) -> Iterator[bytes]:
    with open(file, "rb") as stream:
        for run in tf_records(blocks_of(stream, str(file)), str(file)):
            if isinstance(run, OpError):
                raise run
            yield from run


async def _replay(servable: Servable, file: Path, service: PredictionService, rounds: int) -> None:
    for number, record in enumerate(islice(_records(file), _MOST_RECORDS)):
        try:
            entry = decode("PredictionLog", record)
            if (kind := entry.WhichOneof("kind")) is None:
                continue
            if kind in ("session_run_log", "predict_streamed_log"):
                raise UnimplementedError(f"Unsupported log_type for warmup: {kind}")
            for _ in range(rounds):
                await getattr(service, kind.removesuffix("_log"))(
                    servable, getattr(entry, kind).request, _REQUEST_SECONDS
                )
        except OpError as error:
            raise type(error)(f"{file}: warm-up request {number} failed: {error}") from None


async def _try_zeros(servable: Servable) -> None:
    for signature in set(servable.signatures.values()):
        if any(spec.shape is None for spec in signature.specs):
            continue
        feeds = {}
        for spec in signature.specs:
            shape = [1 if extent is None else extent for extent in spec.shape or ()]
            feeds[spec.name or ""] = np.full(shape, b"" if spec.dtype == object else 0, spec.dtype)
        with contextlib.suppress(OpError):
            await signature.run(feeds, _TRIAL_SECONDS)
