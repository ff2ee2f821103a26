"""Finds the Python handler for each host call of a compiled function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.batching import batch_handlers
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.files import io_handlers
from graphkiln.runtime.host import boxes, factorizations
from graphkiln.runtime.host.callbacks import bind_callback
from graphkiln.runtime.host.families import bind_host_op, is_host_op
from graphkiln.runtime.host.specialization import CompileFor, Specialized
from graphkiln.runtime.state import queue_handlers, random_counters, variable_handlers
from graphkiln.runtime.state.resources import Resources


@dataclass
class Host:
    """A `HostBinder`. `compiler_of` gives the means to compile a function that a host call names."""

    resources: Resources
    py_funcs: Mapping[str, Callable[..., Any]]
    compiler_of: Callable[[FunctionRef], CompileFor]

    def __call__(self, call: HostCall) -> Handler:
        handler = self._bind(call)
        return (lambda *operands: handler(*operands)[0].results()) if call.attrs.get("waits") else handler

    def _bind(self, call: HostCall) -> Handler:
        match call.handler:
            case "identity" if call.attrs.get("squeezes"):
                return lambda x: [x.reshape(()) if getattr(x, "size", 0) == 1 else x]
            case "identity":
                return lambda *operands: operands
            case name if name in boxes.HANDLERS:
                return functools.partial(boxes.HANDLERS[name], call)
            case "py_func":
                return bind_callback(call, self.py_funcs)
            case name if is_host_op(name):
                return bind_host_op(call, self.resources)
            case "factorize":
                return factorizations.bind_factorization(call)
            case "random_counter":
                return random_counters.bind_random_counter(call, self.resources)
            case "specialize":
                return Specialized(self.compiler_of(call.attrs["callee"]), call.operand_types, call.attrs["by"])
            case "batch_enqueue":
                return batch_handlers.bind_enqueue(call, self.resources, self.compiler_of(call.attrs["program"]))
            case "unbatch":
                return batch_handlers.bind_unbatch(call, self.resources)
            case "unbatch_grad":
                return batch_handlers.bind_unbatch_grad(call, self.resources)
            case name if name in batch_handlers.STATELESS:
                return batch_handlers.STATELESS[name](call)
            case name if name in variable_handlers.ACCESSES:
                return variable_handlers.bind_access(call, self.resources.variables)
            case name if name.startswith("io."):
                return io_handlers.bind(call, self.resources.files)
            case name if name.startswith("queue."):
                return queue_handlers.bind(call, self.resources)
            case name if name.startswith("reader."):
                from graphkiln.runtime.state import readers

                return readers.bind(call, self.resources)
            case name if name.startswith("data."):
                from graphkiln.runtime.data import handlers  # only now, since most models have no datasets

                return handlers.bind(call, self.resources, self.compiler_of)
        raise InvalidArgumentError(f"there is no host handler named '{call.handler}'", call.location)
