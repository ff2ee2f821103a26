"""gRPC's standard health service. Probes are not requests for a model, so the metrics leave them out."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc

from graphkiln._serving.protocol.messages import decode, serving_class
from graphkiln.ir.errors import InvalidArgumentError

_SERVICE = "grpc.health.v1.Health"
_SERVING, _NOT_SERVING, _SERVICE_UNKNOWN = 1, 2, 3


class Health:
    def __init__(self, services: Iterable[str]) -> None:
        """A probe may name one of the `services`, with or without its package, or nothing for the whole server."""
        self._names = {"", *(name for full in (_SERVICE, *services) for name in (full, full.rpartition(".")[2]))}
        self.draining = asyncio.Event()

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }
        return grpc.method_handlers_generic_handler(_SERVICE, methods)

    async def _check(self, data: bytes, context: Any) -> bytes:
        status = await self._status(data, context)
        if status == _SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "the server has no service of that name")
        return _reply(status)

    async def _watch(self, data: bytes, context: Any) -> AsyncIterator[bytes]:
        """It ends when the server starts to drain, which would otherwise wait for it."""
        yield _reply(status := await self._status(data, context))
        await self.draining.wait()
        if status == _SERVING:
            yield _reply(_NOT_SERVING)

    async def _status(self, data: bytes, context: Any) -> int:
        try:
            if decode("HealthCheckRequest", data).service not in self._names:
                return _SERVICE_UNKNOWN
        except InvalidArgumentError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message)
        return _NOT_SERVING if self.draining.is_set() else _SERVING


def _reply(status: int) -> bytes:
    reply: bytes = serving_class("HealthCheckResponse")(status=status).SerializeToString()
    return reply
