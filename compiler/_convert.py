"""GraphDef to MLIR text, with the interface of TensorFlow's converter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln._formats.schema import message_class
from graphkiln.frontend.readers import parse_source, read_model
from graphkiln.frontend.source import Source
from graphkiln.frontend.tensorflow.file import GRAPH_DEF
from graphkiln.frontend.translation import Request, translate
from graphkiln.ir.pass_manager import parse_pipeline, run_passes
from graphkiln.ir.text.printer import print_module


def import_graphdef(
    graph_def: Any,
    pass_pipeline: str = "tf-standard-pipeline",
    show_debug_info: bool = False,
    input_names: Sequence[str] | None = None,
    input_data_types: Sequence[str] | None = None,
    input_data_shapes: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> str:
    """The MLIR text of a GraphDef (a message, its bytes or its text) after `pass_pipeline`.

    `@main` takes `input_names` and returns `output_names`. Types are spelled `"DT_FLOAT"`, and shapes `"10,10"`,
    `"?,10"`, `""` (a scalar) or `"*"` (any rank); left out, they are the graph's.
    """
    request = Request(input_names or (), input_data_types or (), input_data_shapes, output_names or ())
    return _convert(graph_def, request, pass_pipeline, show_debug_info)


def convert_graph_def(
    graph_def: Any, pass_pipeline: str = "tf-standard-pipeline", show_debug_info: bool = False
) -> str:
    """Like `import_graphdef`, with the graph's likely outputs and the placeholders that they need."""
    return _convert(graph_def, Request(), pass_pipeline, show_debug_info)


def _convert(graph_def: Any, request: Request, pass_pipeline: str, show_debug_info: bool) -> str:
    passes = parse_pipeline(pass_pipeline)
    if isinstance(graph_def, str | bytes) and not graph_def:  # both spell a GraphDef with nothing in it
        graph_def = message_class(GRAPH_DEF)()
    file = parse_source(Source(graph_def, "<text>")) if isinstance(graph_def, str) else read_model(graph_def)
    module = translate(file, request)
    run_passes(module, passes)
    return print_module(module, locations=show_debug_info)
