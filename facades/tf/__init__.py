"""TensorFlow's interface for running saved models: `import graphkiln.tf as tf` in place of `import tensorflow as tf`.

This file is the table of its names. Those of TensorFlow 1 are at the top too, where TensorFlow 2 has no other meaning.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln._tracing import nest as _nest
from graphkiln.tf import (
    _building,
    _config,
    _dtypes,
    _functions,
    _graph,
    _keras,
    _legacy,
    _meta_graphs,
    _saved_model,
    _session,
)
from graphkiln.tf._namespaces import Namespace as _Namespace
from graphkiln.tf._namespaces import NamespaceImporter as _NamespaceImporter
from graphkiln.tf._signatures import wrap_function as _wrap_function

__version__ = "2.22.0"
"""That of the TensorFlow whose ops these are."""


def _ops(path: str, source: str = "", /, **members: Any) -> _Namespace:
    return _Namespace(path, f"graphkiln.ops.{source or path}".rstrip("."), _functions.for_scripts, **members)


def _from(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def _messages(names: str) -> dict[str, Any]:
    return {name: message_class(name) for name in names.split()}


def _map_structure(func: Any, *structures: Any) -> Any:
    columns = (_nest.flatten(structure, composites=False) for structure in structures)
    leaves, shapes = zip(*columns)
    return _nest.rebuild(shapes[0], (func(*items) for items in zip(*leaves, strict=True)))


_DTYPES = {name: _dtypes.DType(name) for name in _dtypes.NAMES} | dict.fromkeys(("DType", "as_dtype"), _dtypes.DType)
_TAGS = {"SERVING": "serve", "TRAINING": "train", "GPU": "gpu"}
_SIGNATURE_KEYS = {
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY": "serving_default",
    **{f"{method}_INPUTS": "inputs" for method in ("PREDICT", "CLASSIFY", "REGRESS")},
    **{f"{method}_OUTPUTS": "outputs" for method in ("PREDICT", "REGRESS")},
    **{f"CLASSIFY_OUTPUT_{key.upper()}": key for key in ("classes", "scores")},
}
_gfile = _Namespace("io.gfile", "graphkiln.tf._gfile")
_loading = _Namespace(
    "saved_model",
    **_TAGS,
    **_SIGNATURE_KEYS,
    **dict.fromkeys(("load", "load_v2"), _saved_model.load),
    LoadOptions=_config.ignored,
    loader=_Namespace("saved_model.loader", load=_session.load_into),
    tag_constants=_Namespace("saved_model.tag_constants", **_TAGS),
    signature_constants=_Namespace("saved_model.signature_constants", **_SIGNATURE_KEYS),
)
_io = _ops("io", gfile=_gfile)
_compat = _Namespace(
    "compat",
    as_bytes=lambda text, encoding="utf-8": text.encode(encoding) if isinstance(text, str) else bytes(text),
    **dict.fromkeys(
        ("as_str", "as_text"), lambda text, encoding="utf-8": text if isinstance(text, str) else text.decode(encoding)
    ),
)
_top = _ops(
    "",
    **_DTYPES,
    **_config.MESSAGES,
    **_messages("GraphDef MetaGraphDef NodeDef"),
    **_from(gk, "TensorSpec SparseTensor RaggedTensor SparseTensorSpec RaggedTensorSpec"),
    **_from(_functions, "Tensor Variable constant convert_to_tensor function is_tensor"),
    **_from(_config, "config device logging test"),
    **_from(_graph, "Graph Operation get_default_graph reset_default_graph"),
    **_from(_building, "GraphKeys get_collection import_graph_def placeholder"),
    **_from(_session, "InteractiveSession Session"),
    **_from(_io, "read_file write_file"),
    **{name: _functions.for_scripts(getattr(gk, name)) for name in ("py_function", "numpy_function", "vectorized_map")},
    **dict.fromkeys(
        ("disable_eager_execution", "enable_eager_execution", "disable_v2_behavior", "enable_v2_behavior"),
        _config.ignored,
    ),
    get_static_value=gk.ops.get_static_value,
    get_logger=lambda: _config.logger,
    get_default_session=lambda: _graph.defaults.sessions[-1] if _graph.defaults.sessions else None,
    global_variables=functools.partial(_building.get_collection, "variables"),
    trainable_variables=functools.partial(_building.get_collection, "trainable_variables"),
    global_variables_initializer=functools.partial(_building.initializer_of, "variables"),
    local_variables_initializer=functools.partial(_building.initializer_of, "local_variables"),
    tables_initializer=functools.partial(_building.initializer_of, "table_initializer", name="init_all_tables"),
    wrap_function=_wrap_function,
    app=_Namespace("app", run=_legacy.run_app),
    autograph=_Namespace("autograph", set_verbosity=_config.ignored),
    compat=_compat,
    debugging=_ops("debugging", set_log_device_placement=_config.ignored),
    dtypes=_Namespace("dtypes", **_DTYPES, cast=_functions.for_scripts(gk.ops.cast)),
    errors=_Namespace("errors", gk.errors),
    gfile=_gfile,
    image=_ops("image", **_legacy.IMAGE),
    io=_io,
    keras=_keras.keras,
    nest=_Namespace("nest", flatten=lambda x: _nest.flatten(x, composites=False)[0], map_structure=_map_structure),
    python=_Namespace("python", platform=_Namespace("python.platform", gfile=_gfile), saved_model=_loading),
    raw_ops=_ops("raw_ops", "raw"),
    saved_model=_loading,
    train=_Namespace(
        "train",
        **_messages("BytesList Example Feature Features FloatList Int64List"),
        **_from(_legacy, "get_checkpoint_state latest_checkpoint"),
        **_from(_meta_graphs, "Saver import_meta_graph"),
    ),
    version=_Namespace("version", VERSION=__version__),
)
vars(_compat).update(
    v2=_Namespace("compat.v2", _top, __version__=__version__),
    v1=_Namespace(
        "compat.v1",
        _top,
        __version__=__version__,
        where=_legacy.where,
        image=_Namespace("compat.v1.image", _top.image, resize=_legacy.resize_images),
        nn=_Namespace("compat.v1.nn", _top.nn, dropout=_legacy.dropout),
        saved_model=_Namespace("compat.v1.saved_model", _loading, load=_session.load_into),
    ),
)
sys.meta_path.append(_NamespaceImporter())


def __getattr__(name: str) -> Any:
    return getattr(_top, name)


def __dir__() -> list[str]:
    return dir(_top)
