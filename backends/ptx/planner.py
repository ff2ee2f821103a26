"""Writes the launch plan of a function whose buffers have been planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.backends.ptx.kernels.library import KernelLibrary
from graphkiln.backends.ptx.kernels.services import MOST_WORDS
from graphkiln.dialects.loop.kernels import ALIAS, ARENA, BUFFERS, COPY, ITERATION, KERNEL, SLOTS
from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.checks import CHECK, CHECK_DIMS
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.primitive import Primitive, own_attrs
from graphkiln.dialects.prim.sources import CONSTANT, DIMS, READ_DIM
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array, map_exprs
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.dims import Dim, Symbol
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.kinds import OpKind, Trait
from graphkiln.ir.types import ListType, TensorType, erased, holds_host_values
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.memory import ALIGNMENT
from graphkiln.runtime.cuda.plan import STATUS, Place, Plan, Ref, Step
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.native.program import Check, Word, extents_of

_VARIABLE_CALLS = {
    "read_variable": "reads",
    "begin_update": "reads",
    "assign_variable": "writes",
    "commit_update": "writes",
}


def write_plan(function: Function, kernels: KernelLibrary) -> Plan:
    return _Planner(function, kernels).write()


def _size(value: Value) -> Dim:
    return dims.product(value.shape) * value.dtype.size


def _is_object(value: Value) -> bool:
    return holds_host_values(value.type) or isinstance(value.type, ListType)


def _only_reads_on_the_host(op: Operation) -> bool:
    owner = op.parent.parent if op.parent else None
    return op.kind in (READ_DIM, CASE) or (owner is not None and owner.kind is WHILE and op is owner.regions[0].last)


def _commits(op: Operation | None) -> bool:
    return op is not None and op.kind is HOST_CALL and op.attrs["handler"] == "commit_update"


def _is_update(loop: Operation) -> bool:
    """Whether it is the loop of `update_variables`, which carries first whether its commit has succeeded."""
    body = loop.regions[1]
    if not loop.results or loop.results[0].users or body.arguments[0].users:
        return False
    return _commits(body.terminator.operands[0].op)


def _keywords(op: Operation) -> dict[str, Any]:
    return {name: value for name, value in own_attrs(op).items() if name not in ("binds", "handler")}


class _Planner:
    def __init__(self, function: Function, kernels: KernelLibrary) -> None:
        self._function = function
        self._kernels = kernels
        self._places = {argument: Place("argument", argument.index) for argument in function.arguments}
        self._scratch = Place("slot", len(function.attrs[SLOTS]))
        self._steps: list[Step] = []
        self._on_host: set[Value] = set()
        """The bookkeeping of variables' updates, which no kernel reads."""
        self._weights: dict[int, Array] = {}
        self._weight_bytes = 0
        self._checks: list[Check] = []
        self._status_words = 1
        self._writers: dict[OpKind, Callable[[Operation], None]] = {
            KERNEL: self._kernel,
            ALIAS: lambda op: self._places.update({op.result: self._places[op.operands[0]]}),
            COPY: lambda op: self._move(op.operands[0], self._places[op.result]),
            CONSTANT: self._constant,
            DIMS: self._dims,
            READ_DIM: lambda op: self._read(op.operands[0], op.binds[0]),
            CHECK_DIMS: self._check_dims,
            CHECK: self._check,
            WHILE: lambda op: self._update(op) if _is_update(op) else self._while(op),
            CASE: self._case,
            HOST_CALL: self._host,
        }

    def write(self) -> Plan:
        function = self._function
        self._region(function.body)
        results = [Ref(Place("result", position), value.type) for position, value in enumerate(function.results)]
        for value, result in zip(function.results, results):
            self._move(value, result.place)
        return Plan(
            ptx=self._kernels.ptx(),
            weights=self._weights,
            weight_bytes=self._weight_bytes,
            arena_bytes=function.attrs[ARENA],
            status_words=self._status_words,
            checks=tuple(self._checks),
            arguments=self._refs(function.arguments),
            steps=self._steps,
            results=tuple(results),
        )

    def _ref(self, value: Value) -> Ref:
        # The host keeps any tensor of unknown rank.
        return Ref(self._places[value], TensorType(None, value.dtype) if value in self._on_host else value.type)

    def _refs(self, values: Sequence[Value]) -> tuple[Ref, ...]:
        return tuple(map(self._ref, values))

    def _region(self, region: Region) -> None:
        for op in region:
            self._places.update((result, Place(*where)) for result, where in zip(op.results, op.attrs.get(BUFFERS, ())))
            types = [value.type for value in (*op.operands, *op.results)]
            is_primitive = isinstance(op.kind, Primitive) and op.kind is not COPY
            if is_primitive and any(map(holds_host_values, types)):
                self._host(op)
            elif is_primitive and any(isinstance(type_, ListType) for type_ in types):
                operands, result = self._refs(op.operands), self._ref(op.result)
                self._steps.append(plan.UseList(op.name, _keywords(op), operands, result, op.location))
            elif op.kind in self._writers:
                self._writers[op.kind](op)
            elif Trait.TERMINATOR not in op.kind.traits:
                raise UnimplementedError(f"the GPU targets have no code for {op.name}", op.location)

    def _reserve(self, place: Place, like: Value) -> Place:
        if place.kind != "arena":
            self._steps.append(plan.Reserve(place, _size(like)))
        return place

    def _move(self, source: Value, target: Place) -> None:
        if self._places[source] == target:
            return
        if _is_object(source):
            self._steps.append(plan.Share(target, self._places[source]))
        else:
            self._steps.append(plan.Copy(self._reserve(target, source), self._places[source], _size(source)))

    def _kernel(self, op: Operation) -> None:
        buffers = [self._reserve(self._places[op.result], op.result), *(self._places[x] for x in op.operands)]
        steps = self._kernels.fused(op, buffers, self._scratch)
        if buffers[0] in buffers[1:]:  # a scatter in place, which has no need of the copy that it starts with
            steps.remove(next(step for step in steps if isinstance(step, plan.Launch)))
        self._steps += steps

    def _constant(self, op: Operation) -> None:
        self._places[op.result] = Place("weights", self._weight_bytes)
        self._weights[self._weight_bytes] = array = op.attrs["value"]
        self._weight_bytes += -(-max(array.nbytes, 1) // ALIGNMENT) * ALIGNMENT

    def _dims(self, op: Operation) -> None:
        if all(map(_only_reads_on_the_host, op.result.users)):
            return
        place = self._reserve(self._places[op.result], op.result)
        self._steps += self._kernels.store_dims(place, op.attrs["values"], op.result.dtype, op.location)

    def _check_dims(self, op: Operation) -> None:
        self._steps.append(
            plan.CheckDims(op.attrs["fault"], Check(op.attrs["error"], op.attrs["message"], op.location))
        )

    def _check(self, op: Operation) -> None:
        """The host does not wait for it. No primitive can trap, so the kernels after a failure do no harm."""
        holds, *details = op.operands
        sent: list[Dim] = []

        def send(dim: Dim) -> Any:
            sent.append(dim)
            return Word(len(details) + len(sent) - 1)

        words = (Word(position, detail.dtype.kind) for position, detail in enumerate(details))
        message = tuple(next(words) if part is None else map_exprs(part, send) for part in op.attrs["message"])
        self._checks.append(Check(op.attrs["error"], message, op.location))
        count = len(details) + len(sent)
        self._status_words = max(self._status_words, 1 + count)
        for start in range(0, max(count, 1), MOST_WORDS):
            end = start + MOST_WORDS
            tensors, more = details[start:end], sent[max(start - len(details), 0) : max(end - len(details), 0)]
            buffers = [STATUS, *(self._places[operand] for operand in (holds, *tensors))]
            extents = (_size(holds), len(self._checks) if end >= count else 0, 1 + start, *more)
            self._steps.append(self._kernels.check(buffers, [x.dtype for x in tensors], extents, op.location))

    def _host(self, op: Operation) -> None:
        handler = op.attrs["handler"] if op.kind is HOST_CALL else op.name
        if handler == "begin_update" and all(map(_commits, op.results[-1].users)):
            self._on_host.add(op.results[-1])  # the versions
        call = HostCall(
            handler,
            _keywords(op) | ({"on_device": _VARIABLE_CALLS[handler]} if handler in _VARIABLE_CALLS else {}),
            tuple(erased(x.type) for x in op.operands),
            tuple(erased(x.type) for x in op.results),
            op.location,
        )
        operands, results = self._refs(op.operands), self._refs(op.results)
        self._steps.append(plan.CallHost(call, op.kind is not HOST_CALL, operands, results, op.binds))

    def _flow(self, op: Operation, sources: Sequence[Value], *receivers: Sequence[Value], skip: int = 0) -> None:
        """Put values where `op` keeps its results, and give their extents to the symbols that the receivers bind."""
        bound: dict[Symbol, Dim] = {}
        for position, (source, result) in list(enumerate(zip(sources, op.results)))[skip:]:
            self._move(source, self._places[result])
            for values in receivers:
                self._places[values[position]] = self._places[result]
                pairs = zip(extents_of(values[position].type), extents_of(source.type))
                bound.update((own, extent) for own, extent in pairs if isinstance(own, Symbol) and own in op.binds)
        if bound:
            self._steps.append(plan.Bind(tuple(bound), tuple(bound.values())))

    def _read(self, scalar: Value, symbol: Symbol) -> None:
        known = folding.symbolic_value(scalar)
        step = plan.ReadScalar(symbol, self._ref(scalar)) if known is None else plan.Bind((symbol,), (known.item(),))
        self._steps.append(step)

    def _while(self, op: Operation) -> None:
        condition, body = op.regions
        receivers = (condition.arguments, body.arguments, op.results)
        self._flow(op, op.operands, *receivers)
        iteration, test = op.attrs.get(ITERATION), Symbol()
        self._steps += [plan.Bind((iteration,), (0,))] if iteration else []
        outside, self._steps = self._steps, []
        self._region(condition)
        self._read(condition.terminator.operands[0], test)
        testing, self._steps = self._steps, []
        self._region(body)
        self._flow(op, body.terminator.operands, *receivers)
        self._steps += [plan.Bind((iteration,), (iteration + 1,))] if iteration else []
        self._steps = [*outside, plan.While(testing, test, self._steps)]

    def _update(self, op: Operation) -> None:
        """The host knows whether a commit has succeeded, so the device has no part in this loop's test."""
        body, is_done, test = op.regions[1], Symbol(), Symbol()
        self._on_host.add(succeeded := body.terminator.operands[0])
        self._flow(op, op.operands, body.arguments, op.results, skip=1)
        outside, self._steps = self._steps, []
        self._region(body)
        self._read(succeeded, is_done)
        self._flow(op, body.terminator.operands, body.arguments, op.results, skip=1)
        loop = plan.While([plan.Bind((test,), (1 - is_done,))], test, self._steps)
        self._steps = [*outside, plan.Bind((is_done,), (0,)), loop]

    def _case(self, op: Operation) -> None:
        self._read(op.operands[0], number := Symbol(signed=True))
        outside, branches = self._steps, []
        for branch in op.regions:
            self._steps = []
            self._region(branch)
            self._flow(op, branch.terminator.operands, op.results)
            branches.append(self._steps)
        self._steps = [*outside, plan.Case(number, branches)]
