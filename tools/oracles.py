"""The engines that `graphkiln verify` compares: each gives a model's results for some feeds."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.tensorflow.file import SAVED_MODEL, TensorFlowFile
from graphkiln.frontend.tensorflow.meta_graph import init_nodes, select_graph
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import ERRORS_BY_NAME, NotFoundError, UnknownError


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def run_in_tensorflow(
    file: TensorFlowFile,
    feeds: Mapping[str, Any],
    outputs: Sequence[str],
    tags: Sequence[str] | None = None,
    init: Sequence[str] = (),
) -> list[Array]:
    """Run a GraphDef or a SavedModel on the CPU with Grappler off, which could otherwise change its arithmetic."""
    if not has_tensorflow():
        raise NotFoundError("TensorFlow is not installed; install graphkiln[oracle], or use --against reference")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    tf = importlib.import_module("tensorflow").compat.v1
    config = tf.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    try:
        with tf.Graph().as_default(), tf.Session(config=config) as session:
            if file.kind == SAVED_MODEL and file.path is not None:
                tf.get_logger().setLevel("ERROR")  # it calls this loader deprecated, though no other keeps the names
                _, meta = select_graph(file, tags)
                tf.saved_model.load(session, meta.meta_info_def.tags if meta else (), str(file.path.parent))
                if not init_nodes(meta):  # what TensorFlow 2's loader then runs
                    session.run([tf.local_variables_initializer(), tf.tables_initializer()])
            else:
                tf.import_graph_def(tf.GraphDef.FromString(file.content.SerializeToString()), name="")
            for node in init:
                session.run(node)
            results = session.run(list(outputs), dict(feeds))
    except (tf.errors.OpError, ValueError, TypeError, RuntimeError, OSError) as error:
        reason = str(getattr(error, "message", error)).strip().partition("\n\n")[0]
        raise ERRORS_BY_NAME.get(type(error).__name__, UnknownError)(f"TensorFlow cannot run this: {reason}") from None
    return [np.array(result, object) if isinstance(result, bytes) else np.asarray(result) for result in results]
