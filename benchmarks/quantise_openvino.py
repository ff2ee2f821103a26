"""Quantise frozen graphs to int8 with NNCF: quantise_openvino.py CASE_DIR OUT.xml [CASE_DIR OUT.xml ...]"""

from pathlib import Path

from converting import convert_each
from engines import QUANTISED_MODES, Case, import_openvino, openvino_model


def convert(case: Case, target: Path, _mode: str) -> None:
    openvino = import_openvino()
    import nncf  # only now, with the telemetry silenced

    samples = nncf.Dataset([list(feeds.values()) for feeds in case.samples()])
    takes_tokens = any(x.dtype.kind == "i" for x in case.arrays)
    model = nncf.quantize(
        openvino_model(case), samples, model_type=nncf.ModelType.TRANSFORMER if takes_tokens else None
    )
    openvino.save_model(model, target, compress_to_fp16=False)


if __name__ == "__main__":
    convert_each(convert, __doc__, QUANTISED_MODES["openvino"])
