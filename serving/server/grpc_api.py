"""The gRPC services, on grpcio's asyncio server."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from graphkiln._formats.schema import Proto
from graphkiln._serving.protocol.json_replies import message_of
from graphkiln._serving.protocol.messages import CODE_NAMES, decode, serving_class
from graphkiln._serving.server.calls import Call, Calls
from graphkiln._serving.server.codec_process import aside
from graphkiln._serving.server.config import models_in
from graphkiln._serving.server.health import Health
from graphkiln._serving.server.prediction_service import PredictionService
from graphkiln._serving.server.servable import Servable
from graphkiln.ir.errors import InvalidArgumentError, OpError, PermissionDeniedError, UnavailableError

_Method: TypeAlias = Callable[[Proto, Call, float | None], Awaitable[Proto | bytes]]
_ModelMethod: TypeAlias = Callable[[Servable, Proto, float | None], Awaitable[Proto | bytes]]

_PREDICTION_SERVICE, _MODEL_SERVICE = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
_LONGEST_DETAILS = 600
"""A client drops a status whose escaped text passes 8 KiB."""


@dataclass
class GrpcApi:
    calls: Calls
    service: PredictionService
    reload_folder: Path | None = None
    """The folder under which a client may have models loaded. None refuses every reload."""
    tls: Proto | None = None
    channel_arguments: Mapping[str, int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._server: grpc.aio.Server | None = None
        self._health = Health((_PREDICTION_SERVICE, _MODEL_SERVICE))

    async def start(self, addresses: list[str]) -> None:
        # Sharing a port would hide a second server on it, which would get half the requests.
        options = {"grpc.max_receive_message_length": self.service.most_bytes, "grpc.so_reuseport": 0}
        self._server = grpc.aio.server(options=list({**options, **self.channel_arguments}.items()))
        self._server.add_generic_rpc_handlers([*self._services(), self._health.handler()])
        for address in addresses:
            if not self._bind(self._server, address):
                also = ", or the key and the certificates are damaged or do not match" if self.tls else ""
                raise UnavailableError(f"cannot listen on {address}: it is in use or not this machine's{also}")
        await self._server.start()

    def _bind(self, server: grpc.aio.Server, address: str) -> bool:
        """It lets no exception out, since the traceback would keep the server alive."""
        try:
            if self.tls is None:
                server.add_insecure_port(address)
            else:
                pair, authority = (self.tls.server_key, self.tls.server_cert), self.tls.custom_ca or None
                server.add_secure_port(address, grpc.ssl_server_credentials([pair], authority, self.tls.client_verify))
        except (RuntimeError, ValueError):
            return False
        return True

    async def stop(self, grace: float) -> None:
        self._health.draining.set()
        if self._server is not None:
            await self._server.stop(grace)
            self._server = None  # freed while Python exits, it could wait for ever for gRPC's thread

    def _services(self) -> list[grpc.GenericRpcHandler]:
        def on_model(method: _ModelMethod) -> _Method:
            return functools.partial(self._on_model, method)

        service = self.service
        services: dict[str, dict[str, tuple[str, _Method]]] = {
            _PREDICTION_SERVICE: {
                "Predict": ("PredictRequest", on_model(service.predict)),
                "Classify": ("ClassificationRequest", on_model(service.classify)),
                "Regress": ("RegressionRequest", on_model(service.regress)),
                "MultiInference": ("MultiInferenceRequest", on_model(service.multi_inference)),
                "GetModelMetadata": ("GetModelMetadataRequest", on_model(service.metadata)),
            },
            _MODEL_SERVICE: {
                "GetModelStatus": ("GetModelStatusRequest", self._status),
                "HandleReloadConfigRequest": ("ReloadConfigRequest", self._reload),
            },
        }
        return [
            grpc.method_handlers_generic_handler(name, {api: self._handler(api, *how) for api, how in methods.items()})
            for name, methods in services.items()
        ]

    def _handler(self, api: str, request_type: str, method: _Method) -> grpc.RpcMethodHandler[bytes, bytes]:
        async def handle(data: bytes, context: Any) -> bytes:
            call = Call("GRPC", api)
            try:
                request = await aside(len(data), functools.partial(decode, request_type, data))
                response = await method(request, call, context.time_remaining())
                reply: bytes = response if isinstance(response, bytes) else response.SerializeToString()
            except asyncio.CancelledError:
                self.calls.abandoned(call)
                raise
            except Exception as cause:
                error = self.calls.failed(call, cause)
                context.set_code(grpc.StatusCode[CODE_NAMES[error.error_code]])
                context.set_details(message_of(error)[:_LONGEST_DETAILS])
                return b""
            self.calls.succeeded(call)
            return reply

        return grpc.unary_unary_rpc_method_handler(handle)

    def _on_model(self, method: _ModelMethod, request: Proto, call: Call, timeout: float | None) -> Awaitable[Proto]:
        first = request.tasks[0] if getattr(request, "tasks", None) else request
        return method(self.calls.registry.find(*_named_by(first, call)), request, timeout)

    async def _status(self, request: Proto, call: Call, timeout: float | None) -> Proto:
        response = serving_class("GetModelStatusResponse")()
        for number, status in self.calls.registry.statuses(*_named_by(request, call)).items():
            outcome = {"error_code": status.code, "error_message": status.message}
            response.model_version_status.add(version=number, state=status.state, status=outcome)
        return response

    async def _reload(self, request: Proto, call: Call, timeout: float | None) -> Proto:
        if self.reload_folder is None:
            raise PermissionDeniedError("reloading the config is off; start the server with --config_reload_folder")
        errors = await asyncio.to_thread(self._apply, request.config, self.reload_folder)
        if errors:
            raise type(errors[0])("; ".join(error.message for error in errors))
        return serving_class("ReloadConfigResponse")(status={})

    def _apply(self, config: Proto, folder: Path) -> list[OpError]:
        models = models_in(config, folder)
        for model in models:
            if not model.base_path.resolve().is_relative_to(folder.resolve()):
                raise PermissionDeniedError(f"the base_path of model {model.name} is outside --config_reload_folder")
        return self.calls.registry.configure(models)


def _named_by(request: Proto, call: Call) -> tuple[str, int | None, str | None]:
    if "model_spec" not in request.DESCRIPTOR.fields_by_name or not request.HasField("model_spec"):
        raise InvalidArgumentError("Missing ModelSpec")
    spec = request.model_spec
    call.model, choice = spec.name, spec.WhichOneof("kind")
    return (
        call.model,
        spec.version.value if choice == "version" else None,
        spec.version_label if choice == "version_label" else None,
    )
