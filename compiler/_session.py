"""`graphkiln.Session`: any fetches of one graph, over shared state."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from graphkiln._amp import warn_if_no_faster
from graphkiln._build import load
from graphkiln._calls import tensorflow
from graphkiln._calls.fetches import flat_feeds, map_nested, name_of
from graphkiln._composites import from_parts
from graphkiln._custom_ops import CALLBACK_OPS
from graphkiln._driver import Compiler, keep_only_main
from graphkiln._options import Options, Passes
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.frontend.names import TensorName, canonical_name
from graphkiln.frontend.ports import Port
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.selection import LoadedModel, Selection
from graphkiln.frontend.source import ModelFile
from graphkiln.ir.core import Module
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, OpError
from graphkiln.ir.types import lives_on_host
from graphkiln.passes.tf.state.freeze_variables import (
    distrust_shapes,
    freeze_variables,
    handles_by_variable,
    is_read_only,
)
from graphkiln.runtime.deadlines import deadline_in
from graphkiln.runtime.executable import ArgumentMismatch
from graphkiln.runtime.feeds import as_feed
from graphkiln.runtime.files.access import Folders
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.resources import Resources
from graphkiln.runtime.state.variables import VariableStore

_NO_DEADLINE = contextlib.nullcontext()
_MOST_WRITES_TO_FREEZE = 2
"""An initializer and a restore. A variable that is written more often is being trained, and is read on each call."""


@dataclass
class _Assumptions:
    """What compiled code takes for granted of the variables."""

    store: VariableStore
    frozen_versions: dict[VariableKey, int] = field(default_factory=dict)
    trusted_shapes: frozenset[VariableKey] = frozenset()
    valid_at_writes: int = -1

    def make(self, module: Module) -> None:
        """Freeze the variables that look like weights."""
        store, handles, values = self.store, handles_by_variable(module), {}
        distrust_shapes(handles, reshaped := store.reshaped)
        # A callback could assign through the session in the middle of a run, and a later read must see that.
        has_callbacks = any(op_type_of(op) in CALLBACK_OPS for op in module.walk())
        for key, ops in handles.items():
            value, version = store.read(key)
            # A scalar is a counter or a flag, with nothing to pack.
            is_settled = version <= _MOST_WRITES_TO_FREEZE and is_read_only(ops) and not has_callbacks
            if is_settled and key not in store.captured and value is not None and value.ndim:
                values[key], self.frozen_versions[key] = value, version
        freeze_variables(handles, values)
        self.trusted_shapes = frozenset(handles.keys() - reshaped)

    def hold(self) -> bool:
        store, writes = self.store, self.store.writes
        if writes != self.valid_at_writes:
            if any(store.read(key).version != version for key, version in self.frozen_versions.items()):
                return False
            if not self.trusted_shapes.isdisjoint(store.reshaped):
                return False
            self.valid_at_writes = writes
        return True


@dataclass
class _Plan:
    """The compiled function for one set of fetches and feeds."""

    call: Callable[..., list[Any]]
    inputs: list[Port]
    checks_all: bool
    assumptions: _Assumptions

    def run(self, values: Sequence[Any]) -> list[Any]:
        if self.checks_all:
            try:
                return self.call(*values)
            except ArgumentMismatch:
                pass
        return self.call(*[as_feed(value, port.type, port.name) for value, port in zip(values, self.inputs)])


class Session:
    """Runs parts of a graph as `tf.compat.v1.Session` does. Calls share its variables, tables, iterators and queues.

    `graph` is any source that `graphkiln.compile` takes, and the options mean what they do there. Left out, it is
    TensorFlow's default graph. With `soft_placement=False`, a node placed on another device than the CPU is an error.
    Of a `ConfigProto` in `config`, the threads and the timeout are used where those arguments are left out.
    Each new combination of fetches and feeds is compiled on first use.
    """

    def __init__(
        self,
        graph: Any = None,
        soft_placement: bool = True,
        *,
        config: Any = None,
        tags: Iterable[str] | None = None,
        shapes: Mapping[str, Sequence[int | None] | None] | None = None,
        constants: Mapping[str, Any] | None = None,
        init: Iterable[str] | None = None,
        target: str = "cpu",
        arch: str | None = None,
        tf32: bool | None = None,
        amp: object = None,
        numerics: str | None = None,
        passes: Passes = None,
        py_funcs: Mapping[str, Callable[..., Any]] | None = None,
        threads: int | None = None,
        allow_read: Folders = None,
        allow_write: Folders = None,
        trust_ir: bool | None = None,
        timeout: float | None = None,
    ) -> None:
        if config is not None:
            threads, timeout = _configured(config, threads, timeout)
        options = Options.of(
            target=target, arch=arch, tf32=tf32, threads=threads, amp=amp, numerics=numerics, passes=passes,
            py_funcs=py_funcs, soft_placement=bool(soft_placement), trust_ir=trust_ir, allow_read=allow_read,
            allow_write=allow_write,
        )  # fmt: skip
        self._compiler = Compiler(options, Resources(options.file_access(graph)))
        if options.amp is not None and options.amp.samples:
            raise InvalidArgumentError("samples need fixed inputs and outputs, so they are for compile, not Session")
        warn_if_no_faster(options)
        self._graph = tensorflow.default_graph() if graph is None else graph
        if self._graph is None:
            raise InvalidArgumentError("Session needs a graph, as there is no TensorFlow here with a default one")
        self._tags = tags if tags is None or isinstance(tags, str) else list(tags)
        self._shapes = {canonical_name(name_of(key)): shape for key, shape in (shapes or {}).items()}
        self._constants = {name_of(key): value for key, value in (constants or {}).items()}
        self._file: tuple[object, ModelFile] | None = None
        self._plans: dict[tuple[tuple[str, ...], tuple[str, ...]], _Plan] = {}
        self._planning = freed_in_child(threading.Lock())
        self._entered = threading.local()
        self._closed = False
        with deadline_in(timeout):  # which checks it
            self._timeout = timeout
        self._speaks_tensorflow = tensorflow.is_live_graph(self._graph)
        if self._speaks_tensorflow:
            tensorflow.make_acceptable(self)
        if init is not None or self._graph_size() is None:  # a graph that can still grow may be empty now
            module = self._load(Selection.of(inputs=(), outputs=(), init=init, state="all")).module
            self._compiler.prepare(module, self._compiler.initialize, self._graph)

    @property
    def graph(self) -> Any:
        """The source that the session was opened on."""
        return self._graph

    @property
    def graph_def(self) -> Any:
        """The `GraphDef` of a session on a TensorFlow graph, as `convert_variables_to_constants` wants it."""
        if not self._speaks_tensorflow:
            raise AttributeError("only a session on a tf.Graph has a graph_def; this one's source is `graph`")
        return self._graph.as_graph_def()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """Compute `fetches`, and return their values in the same nesting of lists, tuples and dicts.

        A fetch is a tensor (`"y:0"`), an operation to run for its effect (`"train"`; its value is None), or an
        object with such a `.name`. Any tensor may be fed. A value of rank 0 is a NumPy scalar, or bytes.
        `timeout` is in seconds, and replaces the session's. Of a `tf.RunOptions`, only `timeout_in_ms` is read.
        """
        names: list[str] = []
        map_nested(lambda fetch: names.append(name_of(fetch)), fetches)
        feeds = flat_feeds(feed_dict)
        if timeout is None:
            timeout = getattr(options, "timeout_in_ms", 0) / 1000 or self._timeout
        try:
            plan = self._plan_for(tuple(names), tuple(feeds))
            with _NO_DEADLINE if timeout is None else deadline_in(timeout):
                results = iter(plan.run(list(feeds.values())))
        except OpError as error:
            if self._speaks_tensorflow:
                tensorflow.make_catchable(error)
            raise
        values = iter([_unwrapped(next(results)) if _is_tensor(name) else None for name in names])
        return map_nested(lambda _: next(values), fetches, from_parts)

    def make_callable(self, fetches: Any, feed_list: Sequence[Any] = ()) -> Callable[..., Any]:
        """A function that runs `fetches`, given a value for each tensor of `feed_list`."""
        return lambda *values: self.run(fetches, {tuple(feed_list): values})

    def close(self) -> None:
        """Free the compiled code and the state. Calls that wait for a batch or a queue raise `CancelledError`."""
        self._closed = True
        self._compiler.resources.close()
        self._plans, self._file = {}, None
        self._compiler = Compiler(replace(self._compiler.options, py_funcs={}), Resources())

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """In this block, TensorFlow's `tensor.eval()` and `op.run()` use this session."""
        with tensorflow.as_default_session(self):
            yield self

    def __enter__(self) -> Self:
        stack = contextlib.ExitStack()
        if tensorflow.is_live_graph(self._graph):
            stack.enter_context(self._graph.as_default())
            stack.enter_context(self.as_default())
        self._entered.__dict__.setdefault("stacks", []).append(stack)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._entered.stacks.pop().close()

    def _plan_for(self, fetches: tuple[str, ...], feeds: tuple[str, ...]) -> _Plan:
        plan = self._plans.get((fetches, feeds))
        if plan is not None and plan.assumptions.hold():
            return plan
        with self._planning:
            if self._closed:
                raise FailedPreconditionError("Attempted to use a closed Session.")
            plans = self._plans
            plan = plans.get((fetches, feeds))
            if plan is None or not plan.assumptions.hold():
                plans.pop((fetches, feeds), None)
                plan = plans[fetches, feeds] = self._make_plan(fetches, feeds)
            return plan

    def _make_plan(self, fetches: Sequence[str], feeds: Sequence[str]) -> _Plan:
        compiler, outputs = self._compiler, list(filter(_is_tensor, fetches))
        targets = [name for name in fetches if not _is_tensor(name)]
        # The state was restored when the session opened.
        loaded = self._load(Selection(inputs=feeds, outputs=outputs, targets=targets, state="none"))
        keep_only_main(loaded.module)
        compiler.rewrite(loaded.module)
        assumed = _Assumptions(compiler.resources.variables)
        run = compiler.compile(loaded.module, assumed.make, self._graph).executable.run
        return _Plan(run, loaded.inputs, not any(lives_on_host(port.type) for port in loaded.inputs), assumed)

    def _load(self, selection: Selection) -> LoadedModel:
        size = self._graph_size()
        if self._file is None or self._file[0] != size:
            self._file = size, read_model(self._graph)
        fed = set(map(canonical_name, selection.inputs or ()))
        shapes = {name: shape for name, shape in self._shapes.items() if name in fed}
        constants = {name: value for name, value in self._constants.items() if canonical_name(name) not in fed}
        selection = replace(selection, tags=self._tags, shapes=shapes, constants=constants)
        return load(self._file[1], selection, self._compiler)

    def _graph_size(self) -> object:
        """Something that changes when nodes are added; None for a source that cannot gain any."""
        graph = self._graph
        if hasattr(graph, "as_graph_def"):
            return getattr(graph, "version", None) or object()
        return len(graph.node) if hasattr(graph, "node") else None


def _configured(config: Any, threads: int | None, timeout: float | None) -> tuple[int | None, float | None]:
    """`allow_soft_placement` is not read: it is false by default, and a graph placed on a GPU has to run here too."""
    if not hasattr(config, "intra_op_parallelism_threads"):
        raise InvalidArgumentError(f"config must be a ConfigProto, got {type(config).__name__}")
    if threads is None and config.intra_op_parallelism_threads > 0:
        threads = config.intra_op_parallelism_threads
    if timeout is None and config.operation_timeout_in_ms > 0:
        timeout = config.operation_timeout_in_ms / 1000
    return threads, timeout


def _is_tensor(name: str) -> bool:
    return TensorName.parse(name).node != name


def _unwrapped(array: Any) -> Any:
    return array if array.ndim else array[()]
