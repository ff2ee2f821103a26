"""A compiled model."""

from __future__ import annotations

import io
import os
import pkgutil
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from graphkiln._calls.feeds import describe_inputs, keys_in_order
from graphkiln._calls.frames import frame_feeds, is_frame
from graphkiln._composites import assembled, composite_runs, flat_feeds, parts_of
from graphkiln._spec import TensorSpec, spec_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import lives_on_host
from graphkiln.runtime.deadlines import deadline_in
from graphkiln.runtime.executable import ArgumentMismatch, Executable
from graphkiln.runtime.feeds import as_feed

if TYPE_CHECKING:
    from graphkiln._batching import Batching
    from graphkiln.frontend.ports import Port
    from graphkiln.frontend.saved import Saved
    from graphkiln.ir.core import Module

_NO_FEEDS: Mapping[Any, Any] = MappingProxyType({})


class Origin(Protocol):
    """What a model was made from."""

    @property
    def options(self) -> dict[str, Any]:
        """Those of `graphkiln.load` that give the same model again."""

    def text(self, stage: str) -> str: ...

    def prepared(self) -> Module:
        """A new copy of the module as it was about to be lowered."""

    def saved(self) -> Saved:
        """With the variables as they are now."""


class Model:
    """What `graphkiln.compile` returns. It may be called from several threads at once."""

    batching: Batching | None = None
    why_unbatched: str | None = None
    """If there is `batching` but calls run apart, the reason."""

    def __init__(self, executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port], origin: Origin) -> None:
        self._origin = origin
        self._executable = executable
        self._call = executable.run
        self._ports = list(inputs)
        self._output_ports = list(outputs)
        self._output_runs = composite_runs([port.name for port in outputs])
        # The executable checks its arguments, except those that stay Python objects: strings and unranked tensors.
        self._checks_all = not any(lives_on_host(port.type) for port in inputs)
        self._keys: Sequence[Any] = [port.name for port in inputs]

    @property
    def inputs(self) -> list[TensorSpec]:
        return [spec_of(port.type, port.name) for port in self._ports]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [spec_of(port.type, port.name) for port in self._output_ports]

    def run(self, feeds: Mapping[Any, Any] = _NO_FEEDS, timeout: float | None = None) -> list[Array]:
        """The outputs in order, given a value for each input by name. Strings are object arrays of bytes.

        The feeds may be a pandas or Polars frame or an Arrow table, whose columns are found by name.
        After `timeout` seconds, a loop or a wait ends with `DeadlineExceededError`.
        """
        if timeout is not None:
            if isinstance(timeout, Mapping):
                raise InvalidArgumentError(
                    "run takes the feeds first and no fetches: write model.run(feeds). Choose the outputs with "
                    "graphkiln.compile(..., outputs=), or for each run with a graphkiln.Session"
                )
            with deadline_in(timeout):
                return self.run(feeds)
        if type(feeds) is not dict and is_frame(feeds):
            feeds = frame_feeds(feeds, self._ports)
        keys = self._keys
        arguments = []
        try:
            for key in keys:  # quicker than a comprehension before Python 3.12
                arguments.append(feeds[key])
            is_complete = len(feeds) == len(keys)
        except (LookupError, TypeError, ValueError):
            is_complete = False
        if not is_complete:
            arguments = self._match(feeds)
        if self._checks_all:
            try:
                return self._call(*arguments)
            except ArgumentMismatch:
                pass
        return self._convert_and_call(arguments)

    async def run_async(self, feeds: Mapping[Any, Any] = _NO_FEEDS, timeout: float | None = None) -> list[Array]:
        """As `run`, without blocking the event loop. If it is cancelled or times out first, the call does not run."""
        from graphkiln.runtime.batching.requests import call_on_thread

        return await call_on_thread(lambda: self.run(feeds), timeout)

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Takes inputs in the order of `inputs`, or by name. Gives the only output, or a list of several.

        A sparse or ragged tensor is one value here, though `inputs`, `outputs` and the results of `run` list its parts.
        """
        if len(by_position) < len(self._ports):
            if len(by_position) == 1 and not by_name and is_frame(by_position[0]):
                return self(**frame_feeds(by_position[0], self._ports))
            by_position = tuple(part for x in by_position for part in (parts_of(x) or {"": x}).values())
        if len(by_position) > len(self._ports):
            raise InvalidArgumentError(f"the model got {len(by_position)} inputs, but {describe_inputs(self._ports)}")
        feeds = dict(zip(self._keys, by_position))
        if repeated := by_name and feeds.keys() & by_name:
            raise InvalidArgumentError(f"the input '{min(repeated)}' is fed more than once")
        if len(by_position) == 1 and isinstance(by_position[0], dict):
            raise InvalidArgumentError("a model is called with its inputs; give a dict of feeds to model.run")
        results = self.run(feeds | by_name if by_name else feeds)
        if len(results) > len(self._output_runs):
            results = assembled(self._output_runs, results)
        return results[0] if len(results) == 1 else results

    def ir(self, stage: str = "tf") -> str:
        """The model's text at one stage of compilation: "tf", "prim", "loop", "llvm", "asm", "ptx" or "plan"."""
        return self._origin.text(stage)

    def save(self, file: str | os.PathLike[str] | BinaryIO) -> None:
        """Write one .kiln file, which `graphkiln.load` runs without compiling. An old file stays until it is whole."""
        from graphkiln._storage.saving import save

        save(self, file)

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(content := io.BytesIO())
        unpickle = pkgutil.resolve_name("graphkiln._artifact:unpickle")  # by name, as the pickle will have it
        return unpickle, (content.getvalue(), self._origin.options)

    def _module_of(self) -> Module:
        return self._origin.prepared()

    def _match(self, feeds: Mapping[Any, Any]) -> list[Any]:
        feeds = frame_feeds(feeds, self._ports) if is_frame(feeds) else feeds
        if not isinstance(feeds, Mapping):
            raise InvalidArgumentError(
                f"run takes a dict from input names to values, got {type(feeds).__name__}; "
                "call the model itself to give inputs by position"
            )
        feeds = flat_feeds(feeds, [port.name for port in self._ports])
        keys = keys_in_order(self._ports, feeds)
        if all(isinstance(key, str) for key in keys):
            self._keys = keys  # the next call will likely spell them the same way
        return [feeds[key] for key in keys]

    def _convert_and_call(self, values: Sequence[Any]) -> list[Array]:
        for value in values:  # a traced tensor takes the call over
            if (call := getattr(value, "_call_model", None)) and (traced := call(self, values)) is not None:
                return list(traced)
        return self._call(*self._converted(values))

    def _converted(self, values: Sequence[Any]) -> list[Any]:
        is_kept = self._executable.takes_as_it_is
        pairs = zip(values, self._ports)
        return [value if is_kept(value) else as_feed(value, port.type, port.name) for value, port in pairs]

    def __repr__(self) -> str:
        return f"<graphkiln.Model inputs={self.inputs} outputs={self.outputs}>"
