"""The methods of `PredictionService`, from a request message to its response. Warm-up replays them too."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import islice

from graphkiln._formats.schema import Proto
from graphkiln._serving.protocol.json_requests import full_name
from graphkiln._serving.protocol.messages import serving_class
from graphkiln._serving.protocol.tensor_protos import example_batch, predict_response, read_input
from graphkiln._serving.server import inference
from graphkiln._serving.server.codec_process import aside
from graphkiln._serving.server.servable import CLASSIFY, REGRESS, Servable
from graphkiln._serving.server.signatures import Signature
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError

_SIGNATURES_FIELD = "signature_def"
_MOST_EXTRAS_NAMED = 100


@dataclass(frozen=True)
class PredictionService:
    most_bytes: int
    writes_content: bool = False

    async def predict(self, servable: Servable, request: Proto, timeout: float | None) -> bytes:
        """Its response is serialised already."""
        signature = inference.find_signature(
            servable,
            request.model_spec.signature_name,
            lambda name: FailedPreconditionError(f'Serving signature key "{name}" not found.'),
        )
        wanted = _filtered_outputs(signature, request)
        outputs = await signature.run(self._feeds(signature, request), timeout, wanted)
        _describe(spec := serving_class("ModelSpec")(), servable, signature.name)
        write = partial(predict_response, spec, outputs, signature.outputs, self.writes_content)
        return await aside(_weight(*outputs.values()), write)

    def _feeds(self, signature: Signature, request: Proto) -> dict[str, Array]:
        inputs = signature.inputs
        listed = islice(request.inputs.items(), len(signature.proto.inputs) + _MOST_EXTRAS_NAMED)
        given = {full_name(key, inputs): tensor for key, tensor in listed}
        if given.keys() != inputs.keys():
            given = dict(signature.proto.defaults) | given
            extra = given.keys() - inputs.keys() - signature.proto.inputs.keys()
            missing = inputs.keys() - given.keys()
            if extra or missing:
                sent, expected = len(request.inputs), len(inputs)
                problem = f"input size does not match signature: {sent}!={expected}"
                problem = (
                    problem
                    if sent != expected
                    else f"input tensor alias not found in signature: {min(extra, default='')}"
                )
                raise InvalidArgumentError(
                    f"{problem}. Sent extra: {{{','.join(sorted(extra))}}}. "
                    f"Missing but required: {{{','.join(sorted(missing))}}}."
                )
        return {name: read_input(given[name], name, dtype, self.most_bytes) for name, dtype in inputs.items()}

    async def classify(self, servable: Servable, request: Proto, timeout: float | None) -> Proto:
        signature = inference.example_signature(servable, request.model_spec.signature_name)
        response = serving_class("ClassificationResponse")()
        _describe(response.model_spec, servable, signature.name)
        await _classify(response.result, signature, self._examples(request), timeout)
        return response

    async def regress(self, servable: Servable, request: Proto, timeout: float | None) -> Proto:
        signature = inference.example_signature(servable, request.model_spec.signature_name)
        response = serving_class("RegressionResponse")()
        _describe(response.model_spec, servable, signature.name)
        await _regress(response.result, signature, self._examples(request), timeout)
        return response

    async def multi_inference(self, servable: Servable, request: Proto, timeout: float | None) -> Proto:
        tasks: dict[Signature, str] = {}
        for task in request.tasks:
            if task.model_spec.name != request.tasks[0].model_spec.name:
                raise InvalidArgumentError("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
            signature = inference.find_signature(
                servable,
                task.model_spec.signature_name,
                lambda name: InvalidArgumentError(f"Requested signature not found in model graph: {name}"),
            )
            if signature in tasks:
                raise InvalidArgumentError(f"Duplicate evaluation of signature: {signature.name}")
            if task.method_name not in (CLASSIFY, REGRESS):
                raise UnimplementedError(f"Unsupported signature method_name: {task.method_name}")
            tasks[signature] = task.method_name
        examples, response = self._examples(request), serving_class("MultiInferenceResponse")()
        for signature, method in tasks.items():
            result = response.results.add()
            _describe(result.model_spec, servable, signature.name)
            if method == CLASSIFY:
                await _classify(result.classification_result, signature, examples, timeout)
            else:
                await _regress(result.regression_result, signature, examples, timeout)
        return response

    async def metadata(self, servable: Servable, request: Proto, timeout: float | None) -> Proto:
        if not request.metadata_field:
            raise InvalidArgumentError("GetModelMetadataRequest must specify at least one metadata_field")
        for name in request.metadata_field:
            if name != _SIGNATURES_FIELD:
                raise InvalidArgumentError(f"Metadata field {name} is not supported")
        response = serving_class("GetModelMetadataResponse")()
        _describe(response.model_spec, servable, "")
        packed = response.metadata[_SIGNATURES_FIELD]
        packed.type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap"
        packed.value = signature_map(servable).SerializeToString()
        return response

    def _examples(self, request: Proto) -> Array:
        listed = getattr(request.input, request.input.WhichOneof("kind") or "example_list")
        return example_batch(listed.examples, listed.context, self.most_bytes)


def signature_map(servable: Servable) -> Proto:
    protos = {name: signature.proto for name, signature in servable.signatures.items()}
    return serving_class("SignatureDefMap")(signature_def=protos)


def _describe(spec: Proto, servable: Servable, signature: str) -> None:
    spec.name, spec.version.value, spec.signature_name = servable.name, servable.version, signature


def _filtered_outputs(signature: Signature, request: Proto) -> list[str]:
    names: list[str] = []
    for key in request.output_filter:
        name = full_name(key, signature.outputs)
        if name not in signature.outputs:
            raise InvalidArgumentError(
                f"output tensor alias not found in signature: {key} "
                f"Outputs expected to be in the set {{{','.join(signature.outputs)}}}."
            )
        if name in names:
            raise InvalidArgumentError(f"duplicate output tensor alias: {key}")
        names.append(name)
    return names


def _weight(*arrays: Array) -> int:
    """An element may take as long to write as eight bytes of JSON."""
    return sum(8 * array.size for array in arrays)


async def _classify(result: Proto, signature: Signature, examples: Array, timeout: float | None) -> None:
    labels, scores = await inference.classify(signature, examples, timeout)

    def write() -> None:
        for row_labels, row_scores in zip(labels.tolist(), scores.tolist()):
            classes = result.classifications.add().classes
            for label, score in zip(row_labels, row_scores):
                classes.add(label=label, score=score)

    await aside(_weight(labels, scores), write)


async def _regress(result: Proto, signature: Signature, examples: Array, timeout: float | None) -> None:
    values = await inference.regress(signature, examples, timeout)
    await aside(_weight(values), lambda: [result.regressions.add(value=value) for value in values.tolist()])
