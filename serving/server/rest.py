"""The REST API, on aiohttp."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from google.protobuf import json_format

from graphkiln._serving.protocol import json_replies
from graphkiln._serving.protocol.json_requests import parse_example_request, parse_predict_for
from graphkiln._serving.protocol.messages import CODE_NAMES
from graphkiln._serving.server import inference
from graphkiln._serving.server.calls import Call, Calls
from graphkiln._serving.server.codec_process import LARGE_BYTES, CodecProcess
from graphkiln._serving.server.prediction_service import signature_map
from graphkiln._serving.server.servable import Servable
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, OpError, ResourceExhaustedError, UnavailableError

T = TypeVar("T")

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]+)|/labels/(?P<label>[^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + r"(?::|%3A)(?P<api>predict|classify|regress)", re.IGNORECASE),
    "GET": re.compile(_MODEL + r"(?:/(?P<api>metadata))?", re.IGNORECASE),
}
_MOST_BODIES_WAITING = 8
"""Of the largest size, or more of smaller ones."""
_LONGEST_HEADER = 1 << 16
"""Tokens and cookies pass aiohttp's own 8,190 bytes."""
_CORS_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, GET",
    "Access-Control-Allow-Headers": "Content-Type, Content-Encoding",
}


class _TooLarge(ResourceExhaustedError):
    http_status = 413


class _TooSlow(InvalidArgumentError):
    http_status = 408


@dataclass
class RestApi:
    calls: Calls
    most_bytes: int
    timeout: float | None
    metrics_path: str | None
    allows_cors: bool = False

    def __post_init__(self) -> None:
        application = web.Application(client_max_size=self.most_bytes + 1)
        application.router.add_route("*", "/{path:(?s:.*)}", self._handle)
        self._runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=1, max_field_size=_LONGEST_HEADER
        )
        self._codec, self._active = CodecProcess(), 0
        self._idle: asyncio.Event | None = None
        """Made when the server starts to drain."""

    async def start(self, host: str, port: int) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, backlog=1024).start()

    async def stop(self, grace: float) -> None:
        """aiohttp's own shutdown stops reading, which would strand a request whose body is still arriving."""
        if self._runner.server is None:
            return
        self._idle = asyncio.Event()
        for site in self._runner.sites:
            await site.stop()
        if self._active:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), grace)
        await self._runner.cleanup()

    async def _handle(self, request: web.Request) -> web.Response:
        if request.path == self.metrics_path and request.method == "GET":
            return web.Response(body=self.calls.metrics.text(), headers={"Content-Type": "text/plain; version=0.0.4"})
        if self.allows_cors and request.method == "OPTIONS":
            return web.Response(headers=_CORS_HEADERS)
        call, status = Call("REST"), 200
        self._active += 1
        try:
            body = await self._answer(request, call)
            self.calls.succeeded(call)
        except asyncio.CancelledError:
            self.calls.abandoned(call)
            raise
        except Exception as cause:
            error = self.calls.failed(call, cause)
            status = getattr(error, "http_status", None) or json_replies.http_status(error)
            body = json_replies.error_reply(error)
        finally:
            self._active -= 1
            if self._idle is not None and not self._active:
                self._idle.set()
        headers = _CORS_HEADERS if self.allows_cors else None
        response = web.Response(body=body, status=status, content_type="application/json", headers=headers)
        if self._idle is not None or status in (_TooLarge.http_status, _TooSlow.http_status):
            response.force_close()
        return response

    async def _answer(self, request: web.Request, call: Call) -> bytes:
        path = request.rel_url.raw_path
        route = _ROUTES[request.method].fullmatch(path) if request.method in _ROUTES else None
        if route is None:
            error: type[OpError] = InvalidArgumentError if path.lower().startswith("/v1/") else NotFoundError
            raise error(f"Malformed request: {request.method} {path}")
        if route["version"] and len(route["version"].lstrip("0")) > 19:
            raise InvalidArgumentError(f"Failed to convert version: {route['version']} to numeric.")
        call.model, call.api = unquote(route["name"]), (route["api"] or "status").lower()
        version = int(route["version"].lstrip("0") or 0) if route["version"] else None
        spec = call.model, version, route["label"] and unquote(route["label"])
        if call.api == "status":
            return self._status(*spec)
        if call.api == "metadata":
            return _metadata(self.calls.registry.find(*spec))
        body = await self._body(request)
        if len(body) >= LARGE_BYTES and self._codec.waiting_bytes >= _MOST_BODIES_WAITING * self.most_bytes:
            raise UnavailableError("the queue of large requests is full")
        servable = self.calls.registry.find(*spec)
        if call.api == "predict":
            return await self._predict(servable, body, call)
        name, examples = await self._coded(call, len(body), partial(parse_example_request, body, self.most_bytes))
        signature = inference.example_signature(servable, name)
        if call.api == "regress":
            values = await inference.regress(signature, examples, self._time_left(call))
            size = json_replies.reply_size(values)
            return await self._coded(call, size, partial(json_replies.regress_reply, values))
        labels, scores = await inference.classify(signature, examples, self._time_left(call))
        size = json_replies.reply_size(labels, scores)
        return await self._coded(call, size, partial(json_replies.classify_reply, labels, scores))

    async def _body(self, request: web.Request) -> bytes:
        too_large = f"the request is larger than the limit of {self.most_bytes} bytes"
        if (request.content_length or 0) > self.most_bytes:
            raise _TooLarge(too_large)
        try:
            if request.content.is_eof():
                return await request.read()
            async with asyncio.timeout(self.timeout):
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise _TooLarge(too_large) from None
        except TimeoutError:
            raise _TooSlow("the request's body did not arrive within the timeout") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidArgumentError("the request's body is cut short, or not encoded as its headers say") from None

    async def _predict(self, servable: Servable, body: bytes, call: Call) -> bytes:
        specs = {name: signature.specs for name, signature in servable.signatures.items()}
        name, (feeds, by_rows) = await self._coded(call, len(body), partial(parse_predict_for, body, specs))
        signature = inference.find_signature(
            servable,
            name,
            lambda key: InvalidArgumentError(f'Serving signature name: "{key}" not found in signature def'),
        )
        outputs = await signature.run(feeds, self._time_left(call))
        size = json_replies.reply_size(*outputs.values())
        return await self._coded(call, size, partial(json_replies.predict_reply, outputs, by_rows=by_rows))

    def _coded(self, call: Call, size: int, job: Callable[[], T]) -> Awaitable[T]:
        return self._codec.run(size, job, self._time_left(call))

    def _time_left(self, call: Call) -> float | None:
        return None if self.timeout is None else call.started + self.timeout - time.monotonic()

    def _status(self, name: str, version: int | None, label: str | None) -> bytes:
        listed = [
            {
                "version": str(number),
                "state": status.state,
                "status": {"error_code": CODE_NAMES[status.code], "error_message": status.message},
            }
            for number, status in self.calls.registry.statuses(name, version, label).items()
        ]
        return _indented({"model_version_status": listed})


def _metadata(servable: Servable) -> bytes:
    signatures = json_format.MessageToDict(
        signature_map(servable), preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
    spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
    return _indented({"model_spec": spec, "metadata": {"signature_def": signatures}})


def _indented(document: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"
