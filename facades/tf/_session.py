"""`tf.compat.v1.Session`, and the loader of SavedModels into one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import graphkiln as gk
from graphkiln._calls.fetches import map_nested
from graphkiln._formats.schema import Proto
from graphkiln._session import _Assumptions, _is_tensor, _Plan
from graphkiln._tracing.eager_tensor import EagerTensor
from graphkiln._tracing.errors import misuse
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.meta_graph import assets, init_nodes, saved_variables
from graphkiln.tf import _config
from graphkiln.tf._effects import STATELESS, effects_between
from graphkiln.tf._graph import Graph, defaults, get_default_graph, pushed
from graphkiln.tf._meta_graphs import Saver, import_meta
from graphkiln.tf._program import read_saved_model


class Session(gk.Session):
    """`options` are those of `gk.Session`."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None, **options: Any) -> None:
        if not isinstance(target, str) or "://" in target or not isinstance(graph, Graph | None):
            raise misuse("a Session runs on this machine, and takes a tf.Graph as graph=")
        if not getattr(config, "intra_op_parallelism_threads", 0):
            options = _config.defaults | options
        self._is_plain = not target and options.keys() <= {"threads"}
        super().__init__(graph or get_default_graph(), config=config, target=target or "cpu", **options)

    @property
    def graph_def(self) -> Proto:
        return self.graph.as_graph_def()

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, **more: Any) -> Any:
        """An op on constants has run as it was made, so its result is fetched as it is."""
        leaves: list[Any] = []
        map_nested(leaves.append, fetches)
        values = iter(super().run([x for x in leaves if not _has_value(x)], feed_dict, options, **more))
        return map_nested(lambda x: x.numpy() if _has_value(x) else next(values), fetches)

    def as_default(self) -> Any:
        return pushed(defaults.sessions, self)

    def __enter__(self) -> Self:
        stack = contextlib.ExitStack()
        stack.enter_context(self.graph.as_default())
        stack.enter_context(self.as_default())
        self._entered.__dict__.setdefault("stacks", []).append(stack)
        return self

    def _allow_reading(self, folder: str) -> None:
        self._compiler.resources.files.allow_reading(folder)

    def _make_plan(self, fetches: Sequence[str], feeds: Sequence[str]) -> _Plan:
        """What has no state is compiled as a model, which the cache keeps for the script's next run."""
        is_model = self._is_plain and fetches and all(map(_is_tensor, fetches))
        if not is_model or effects_between(GraphIndex(self.graph._def), feeds, fetches) not in STATELESS:
            return super()._make_plan(fetches, feeds)
        source, readable = self.graph._def.SerializeToString(deterministic=True), self._compiler.resources.files.options
        model = gk.compile(source, feeds, fetches, threads=self._compiler.options.threads, **readable)
        call = model._executable.run  # without hints at options that TensorFlow lacks
        return _Plan(call, model._ports, model._checks_all, _Assumptions(self._compiler.resources.variables))


def _has_value(fetch: Any) -> bool:
    return isinstance(fetch, EagerTensor | gk.Variable)


class InteractiveSession(Session):
    """It is the default session, and its graph the default graph, until it is closed."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None, **options: Any) -> None:
        super().__init__(target, graph, config, **options)
        self._defaults = contextlib.ExitStack()
        self._defaults.enter_context(self.as_default())
        if graph is not None:
            self._defaults.enter_context(graph.as_default())

    def close(self) -> None:
        super().close()
        self._defaults.close()


def load_into(
    sess: Session, tags: Iterable[str], export_dir: str | os.PathLike[str], import_scope: str | None = None, **_: Any
) -> Proto:
    """Import a SavedModel's graph into the session's, and restore it. The result is its MetaGraphDef."""
    file, meta = read_saved_model(export_dir, list(tags))
    folder, renamed = os.path.dirname(os.path.abspath(file.path or "")), import_meta(sess.graph, meta, import_scope)
    sess._allow_reading(folder)
    if meta.saver_def.restore_op_name or saved_variables(meta):
        Saver._of(meta, renamed, sess.graph).restore(sess, os.path.join(folder, "variables", "variables"))
    paths = {renamed(x): os.path.join(folder, "assets", name) for x, name in assets(meta).items()}
    if first := init_nodes(meta):
        sess.run(list(map(renamed, first)), paths)
    return meta
