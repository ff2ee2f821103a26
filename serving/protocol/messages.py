"""TensorFlow Serving's protobuf messages, in the notation of `formats/schema.py`."""

from __future__ import annotations

import functools
import re
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, class_in, pool_with
from graphkiln.ir.errors import ERRORS_BY_NAME, InvalidArgumentError

DEFAULT_SIGNATURE = "serving_default"

# An Example in a request is declared as bytes, which is how the model takes it.
_MESSAGES = {
    "Int64Value": "value:int64=1",
    "BoolValue": "value:bool=1",
    "StringValue": "value:string=1",
    "ModelSpec": "name:string=1 version:|Int64Value=2 signature_name:string=3 version_label:|string=4",
    "PredictRequest": "model_spec:ModelSpec=1 inputs:string>TensorProto=2 output_filter:*string=3",
    "PredictResponse": "outputs:string>TensorProto=1 model_spec:ModelSpec=2",
    "Input": "example_list:|ExampleList=1 example_list_with_context:|ExampleList=2",
    "ExampleList": "examples:*bytes=1 context:bytes=2",
    "ClassificationRequest": "model_spec:ModelSpec=1 input:Input=2",
    "ClassificationResponse": "result:ClassificationResult=1 model_spec:ModelSpec=2",
    "ClassificationResult": "classifications:*Classifications=1",
    "Classifications": "classes:*Class=1",
    "Class": "label:bytes=1 score:float=2",
    "RegressionRequest": "model_spec:ModelSpec=1 input:Input=2",
    "RegressionResponse": "result:RegressionResult=1 model_spec:ModelSpec=2",
    "RegressionResult": "regressions:*Regression=1",
    "Regression": "value:float=1",
    "MultiInferenceRequest": "tasks:*InferenceTask=1 input:Input=2",
    "InferenceTask": "model_spec:ModelSpec=1 method_name:string=2",
    "MultiInferenceResponse": "results:*InferenceResult=1",
    "InferenceResult": """model_spec:ModelSpec=1 classification_result:|ClassificationResult=2
        regression_result:|RegressionResult=3""",
    "GetModelMetadataRequest": "model_spec:ModelSpec=1 metadata_field:*string=2",
    "GetModelMetadataResponse": "model_spec:ModelSpec=1 metadata:string>Packed=2",
    "SignatureDefMap": "signature_def:string>SignatureDef=1",
    "GetModelStatusRequest": "model_spec:ModelSpec=1",
    "GetModelStatusResponse": "model_version_status:*ModelVersionStatus=1",
    "ModelVersionStatus": "version:int64=1 state:State=2 status:StatusProto=3",
    "StatusProto": "error_code:int32=1 error_message:string=2",
    "ReloadConfigRequest": "config:ModelServerConfig=1",
    "ReloadConfigResponse": "status:StatusProto=1",
    "HealthCheckRequest": "service:string=1",
    "HealthCheckResponse": "status:int32=1",
    "PredictionLog": """classify_log:|ClassifyLog=2 regress_log:|RegressLog=3 multi_inference_log:|MultiInferenceLog=4
        session_run_log:|Unread=5 predict_log:|PredictLog=6 predict_streamed_log:|Unread=7""",
    "Unread": "",
    "ClassifyLog": "request:ClassificationRequest=1",
    "RegressLog": "request:RegressionRequest=1",
    "MultiInferenceLog": "request:MultiInferenceRequest=1",
    "PredictLog": "request:PredictRequest=1",
    "ModelServerConfig": "model_config_list:ModelConfigList=1",
    "ModelConfigList": "config:*ModelConfig=1",
    "ModelConfig": """name:string=1 base_path:string=2 model_type:ModelType=3 model_platform:string=4
        logging_config:LoggingConfig=6 model_version_policy:VersionPolicy=7 version_labels:string>int64=8""",
    "VersionPolicy": "latest:|Latest=100 all:|All=101 specific:|Specific=102",
    "Latest": "num_versions:uint32=1",
    "All": "",
    "Specific": "versions:*int64=1",
    "LoggingConfig": """log_collector_config:LogCollectorConfig=1 sampling_config:SamplingConfig=2
        custom_logging_config:Packed=3""",
    "LogCollectorConfig": "type:string=1 filename_prefix:string=2",
    "SamplingConfig": "sampling_rate:double=1 attributes:int32=2 per_task_sampling_configs:*PerTaskSamplingConfig=3",
    "PerTaskSamplingConfig": "dc:string=1 task_index:int32=2 sampling_rate:double=3",
    "BatchingParameters": """max_batch_size:Int64Value=1 batch_timeout_micros:Int64Value=2
        max_enqueued_batches:Int64Value=3 num_batch_threads:Int64Value=4 thread_pool_name:StringValue=5
        allowed_batch_sizes:*int64=6 pad_variable_length_inputs:bool=7 enable_large_batch_splitting:BoolValue=8
        max_execution_batch_size:Int64Value=9""",
    "MonitoringConfig": "prometheus_config:PrometheusConfig=1",
    "PrometheusConfig": "enable:bool=1 path:string=2",
    "SSLConfig": "server_key:bytes=1 server_cert:bytes=2 custom_ca:bytes=3 client_verify:bool=4",
}

_ENUMS = {
    "State": {"UNKNOWN": 0, "START": 10, "LOADING": 20, "AVAILABLE": 30, "UNLOADING": 40, "END": 50},
    "ModelType": {"MODEL_TYPE_UNSPECIFIED": 0, "TENSORFLOW": 1, "OTHER": 2},
}

CODE_NAMES = {0: "OK"} | {
    kind.error_code: re.sub(r"(?<=.)([A-Z])", r"_\1", name.removesuffix("Error")).upper()
    for name, kind in ERRORS_BY_NAME.items()
}
"""gRPC's name for each status code, such as INVALID_ARGUMENT."""


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    return pool_with(_MESSAGES, _ENUMS)


@functools.cache
def serving_class(name: str) -> Any:
    return class_in(_pool(), name)


def decode(name: str, data: bytes) -> Proto:
    try:
        return serving_class(name).FromString(data)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidArgumentError(f"the bytes are not a valid {name}") from None
