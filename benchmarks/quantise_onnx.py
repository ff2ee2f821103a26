"""Quantise what to_onnx.py left for a race to int8: quantise_onnx.py CASE_DIR OUT.onnx [CASE_DIR OUT.onnx ...]

The mode "dynamic" scales activations at run time, and "static" calibrates their scales. "static7" also keeps weights to
7 bits, since ONNX Runtime's products can saturate on a processor without VNNI.
"""

from pathlib import Path
from typing import Any

from converting import convert_each
from engines import QUANTISED_MODES, Case, converted_path
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static


class Samples(CalibrationDataReader):
    def __init__(self, case: Case) -> None:
        self._remaining = iter(case.samples())

    def get_next(self) -> dict[str, Any] | None:
        return next(self._remaining, None)


def convert(case: Case, target: Path, mode: str) -> None:
    source = converted_path(case.folder, "onnx")
    weights = {"weight_type": QuantType.QInt8, "per_channel": True, "reduce_range": mode == "static7"}
    if mode == "dynamic":
        quantize_dynamic(source, target, **weights)
    else:
        quantize_static(source, target, Samples(case), activation_type=QuantType.QUInt8, **weights)


if __name__ == "__main__":
    convert_each(convert, __doc__, QUANTISED_MODES["ort"])
