"""Compiles every signature of one version of a model."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import graphkiln
from graphkiln._batching import Batching
from graphkiln._formats.schema import Proto
from graphkiln._serving.protocol.messages import DEFAULT_SIGNATURE, serving_class
from graphkiln._serving.server import effects
from graphkiln._serving.server.config import read_batching
from graphkiln._serving.server.metrics import Metrics
from graphkiln._serving.server.runners import Runner, RunnerMaker, Shapes
from graphkiln._serving.server.signatures import Recompile, Signature
from graphkiln._serving.server.versions import BATCHING_FILE, model_in, stamp_of
from graphkiln.dialects.tf import dtypes, tensors
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.saved import is_kiln
from graphkiln.frontend.tensorflow import meta_graph
from graphkiln.frontend.tensorflow.file import TensorFlowFile
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.reader import choose_entry
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, OpError, PermissionDeniedError

log = logging.getLogger(__package__)

PREDICT, CLASSIFY, REGRESS = (f"tensorflow/serving/{method}" for method in ("predict", "classify", "regress"))

_OPTIONS_BY_INPUT = frozenset({"shapes", "constants"})
_BATCH_OPS = frozenset({"Batch", "BatchFunction"})
_THREADS_FOR_BATCH_OPS = 128
"""A graph that batches by itself needs a thread for each request that waits in it."""


@dataclass(frozen=True)
class LoadOptions:
    compile: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `graphkiln.compile`."""
    batching: Batching | None = None
    per_model_batching: bool = False
    run_threads: int = 4
    most_waiting: int = 1024
    """These two are for the signatures whose requests run apart."""
    warms_up: bool = True
    warmup_rounds: int = 1
    allows_compiled: bool = False


@dataclass(eq=False)
class Servable:
    """A request holds on to the one that it started with, so a version can be dropped at any time."""

    name: str
    version: int
    signatures: dict[str, Signature] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why each of the other signatures did not compile."""
    may_have_effects: bool = True

    @property
    def label(self) -> str:
        return f"model {self.name}, version {self.version}"


def load_servable(
    name: str, version: int, path: Path, options: LoadOptions, metrics: Metrics, required: Collection[str] = ()
) -> Servable:
    """It fails if the default signature does, or one of those `required`, or all. The others may."""
    batching = options.batching
    if batching is not None and options.per_model_batching:
        files = (folder / BATCHING_FILE for folder in (path, path / "assets.extra"))
        batching = next((read_batching(file) for file in files if file.is_file()), batching)
    servable = Servable(name, version)
    _Loader(servable, model_in(path), options, batching, metrics).load({DEFAULT_SIGNATURE, *required})
    return servable


@dataclass
class _Loader:
    servable: Servable
    source: Path
    options: LoadOptions
    batching: Batching | None
    metrics: Metrics
    has_batch_ops: bool = False

    def load(self, required: Collection[str]) -> None:
        given = self.options.compile
        if is_kiln(self.source):
            self._add_only(self._maker(DEFAULT_SIGNATURE).of_model(self._load_compiled()), None)
            return
        file = read_model(self.source, split_weights=True)
        if not isinstance(file, TensorFlowFile):
            self._add_only(*self._compile(DEFAULT_SIGNATURE, given))
            return
        graph, meta = meta_graph.select_graph(file, given.get("tags"))
        found = meta_graph.signatures(meta)
        chosen = meta_graph.select_signature(file, meta, given.get("signature"), required=False)
        if not found or given.keys() & {"inputs", "outputs"}:
            entry = choose_entry(graph, chosen, given.get("inputs"), given.get("outputs"), {}, {})
            self._note_ops(effects.ops_run(graph, [p.tensor for p in entry.outputs], [p.tensor for p in entry.inputs]))
            del file, graph, meta  # a copy of the weights
            self._add_only(*self._compile(DEFAULT_SIGNATURE, given))
            return
        if chosen is not None and "signature" in given:
            found = {chosen.name: chosen}
        runs = (effects.ops_run(graph, each.outputs.values(), each.inputs.values()) for each in found.values())
        self._note_ops(set().union(*runs))
        self._add_all(graph, meta, found, required)
        if "signature" in given:
            self.servable.signatures[DEFAULT_SIGNATURE] = self.servable.signatures[given["signature"]]

    def _load_compiled(self) -> graphkiln.Model:
        if not self.options.allows_compiled:
            raise PermissionDeniedError(
                f"{self.source} holds machine code, which would run unchecked; if you trust it, pass --allow_kiln_files"
            )
        given = {name: value for name, value in self.options.compile.items() if name != "trust_ir"}
        if fixed := sorted(given.keys() - {"target", "arch", "tf32", "threads", "allow_read", "allow_write"}):
            raise InvalidArgumentError(f"{self.source} is compiled already, so it cannot take {', '.join(fixed)}")
        return graphkiln.load(self.source, batching=self.batching, **given)

    def _note_ops(self, op_types: set[str]) -> None:
        self.servable.may_have_effects = effects.has_effects(op_types)
        self.has_batch_ops = bool(op_types & _BATCH_OPS)

    def _maker(self, signature: str) -> RunnerMaker:
        servable, options, batching = self.servable, self.options, self.batching
        return RunnerMaker(
            f"{servable.label}, signature {signature}",
            batching,
            max(options.run_threads, _THREADS_FOR_BATCH_OPS * self.has_batch_ops),
            options.most_waiting,
            self.metrics.batch_observer(servable.name, signature, batching.max_batch_size if batching else 1),
        )

    def _compile(self, signature: str, options: Mapping[str, Any]) -> tuple[Runner, Recompile | None]:
        """A model with state is compiled only once, since each compilation has variables of its own."""
        maker, source, stamp = self._maker(signature), self.source, stamp_of(self.source)

        def recompile(shapes: Shapes) -> Runner:
            runner = maker.compiled(source, {**options, "shapes": {**options.get("shapes", {}), **shapes}})
            if stamp_of(source) != stamp:
                raise FailedPreconditionError(f"{source} has changed since this version was loaded")
            return runner

        return maker.compiled(source, options), None if self.servable.may_have_effects else recompile

    def _add_only(self, runner: Runner, recompile: Recompile | None) -> None:
        """For a source without signatures."""
        proto = serving_class("SignatureDef")(method_name=PREDICT)
        for infos, ports in ((proto.inputs, runner.inputs), (proto.outputs, runner.outputs)):
            for port in ports:
                info = infos[port.name]
                info.name, info.dtype = port.tensor, dtypes.to_number(port.type.dtype)
                tensors.write_shape(info.tensor_shape, port.type.shape)
        self.servable.signatures[DEFAULT_SIGNATURE] = Signature(DEFAULT_SIGNATURE, proto, runner, recompile)

    def _add_all(
        self, graph: GraphIndex, meta: Proto, found: Mapping[str, meta_graph.SignatureDef], required: Collection[str]
    ) -> None:
        """Signatures that change state must see each other's changes, so they share a session."""
        servable, given, session = self.servable, self.options.compile, None
        if servable.may_have_effects and len(found) > 1:
            session = graphkiln.Session(self.source, **_by_tensor(given, found.values()))
        for name, signature in found.items():
            options = {**_for_signature(given, signature, found.values()), "signature": name}
            try:
                if session is None:
                    runner, recompile = self._compile(name, options)
                else:
                    runner, recompile = self._maker(name).of_session(session, graph, signature, options), None
            except OpError as error:
                if name in required or len(servable.failures) + 1 == len(found):
                    raise
                log.warning("%s: the signature %s cannot be served: %s", servable.label, name, error)
                servable.failures[name] = f"the signature {name} did not compile: {error}"
                continue
            proto = serving_class("SignatureDef").FromString(meta.signature_def[name].SerializeToString())
            servable.signatures[name] = Signature(name, proto, runner, recompile)


def _tensors_named(name: str, signatures: Collection[meta_graph.SignatureDef]) -> list[str]:
    """The inputs that have this key, or this name in the graph."""
    inputs = (pair for signature in signatures for pair in signature.inputs.items())
    return [tensor for key, tensor in inputs if {name, f"{name}:0"} & {key, tensor}]


def _for_signature(
    given: Mapping[str, Any], signature: meta_graph.SignatureDef, signatures: Collection[meta_graph.SignatureDef]
) -> dict[str, Any]:
    """Without the shapes and constants of other signatures' inputs. A name that none has stays, to be checked."""

    def applies(name: str) -> bool:
        return bool(_tensors_named(name, [signature])) or not _tensors_named(name, signatures)

    options = dict(given)
    for option in _OPTIONS_BY_INPUT & given.keys():
        options[option] = {name: value for name, value in given[option].items() if applies(name)}
    return options


def _by_tensor(given: Mapping[str, Any], signatures: Collection[meta_graph.SignatureDef]) -> dict[str, Any]:
    """For a session, which does not know the signatures' keys."""
    options = dict(given)
    for option in _OPTIONS_BY_INPUT & given.keys():
        named = given[option].items()
        options[option] = {key: value for name, value in named for key in _tensors_named(name, signatures) or [name]}
    return options
