"""A launch plan for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from graphkiln.ir import dims
from graphkiln.ir.dims import Atom, Call, Dim
from graphkiln.ir.location import Location
from graphkiln.ir.types import ListType, TensorType, holds_host_values
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.plan import Place, Plan, Ref, Step


def node_names(locations: Iterable[Location]) -> list[str]:
    """Each on one line of ASCII, whatever a model calls its nodes."""
    return [leaf.describe().encode("unicode_escape").decode() for leaf in Location.fuse(locations).leaves()]


def format_plan(launch_plan: Plan) -> str:
    writer = _Writer()
    lines = [f"weights: {launch_plan.weight_bytes} bytes", f"arena: {launch_plan.arena_bytes} bytes"]
    lines += [f"take {writer.ref(argument)}" for argument in launch_plan.arguments]
    lines += writer.steps(launch_plan.steps)
    lines += [f"give {writer.ref(result)}" for result in launch_plan.results]
    return "\n".join([*lines, *writer.definitions, ""])


def _place(place: Place) -> str:
    return f"{place.kind}{'+' if place.kind in ('arena', 'weights', 'status') else ''}{place.number}"


def _noted(line: str, location: Location) -> str:
    names = node_names([location])
    return f"{line}  # {', '.join(names)}" if names else line


class _Writer:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[Atom, str] = {}

    def dim(self, dim: Dim) -> str:
        return dims.format_dim(dim, self._spell)

    def _spell(self, atom: Atom) -> str:
        if atom not in self._names:
            self._names[atom] = name = f"{'d' if isinstance(atom, Call) else 's'}{len(self._names)}"
            if isinstance(atom, Call):
                self.definitions.append(f"where {name} = {atom.function}({self._dims(atom.arguments)})")
        return self._names[atom]

    def _dims(self, items: Iterable[Dim]) -> str:
        return ", ".join(map(self.dim, items))

    def ref(self, ref: Ref) -> str:
        if isinstance(ref.type, TensorType):
            shape = "*" if ref.type.shape is None else self._dims(ref.type.shape)
            return f"{_place(ref.place)}: {ref.type.dtype}[{shape}]"
        return f"{_place(ref.place)}: {'list' if isinstance(ref.type, ListType) else 'handle'}"

    def steps(self, steps: Sequence[Step], indent: str = "") -> list[str]:
        return [indent + line for step in steps for line in self._step(step)]

    def _step(self, step: Step) -> Iterator[str]:
        match step:
            case plan.Launch(kernel, blocks, threads, shared_bytes, buffers, extents, location):
                arguments = ", ".join([*map(_place, buffers), *map(self.dim, extents)])
                yield _noted(
                    f"launch {kernel}<<<{self.dim(blocks)}, {threads}, {shared_bytes}>>>({arguments})", location
                )
            case plan.Reserve(place, size):
                yield f"reserve {_place(place)}: {self.dim(size)} bytes"
            case plan.Copy(target, source, size):
                yield f"copy {_place(source)} to {_place(target)}: {self.dim(size)} bytes"
            case plan.Share(target, source):
                yield f"share {_place(source)} with {_place(target)}"
            case plan.CheckDims(fault, check):
                yield _noted(f"raise {check.error} unless {self.dim(fault)} is 0", check.location)
            case plan.Bind(symbols, values):
                yield f"set {self._dims(symbols)} = {self._dims(values)}"
            case plan.ReadScalar(symbol, source) if not source.is_dense:
                yield f"set {self.dim(symbol)} = {_place(source.place)}"
            case plan.ReadScalar(symbol, source):
                yield f"download {self.ref(source)} as {self.dim(symbol)}"
            case plan.CallHost(call, _, operands, results, _) if "on_device" in call.attrs:
                given, taken = (
                    ", ".join(self.ref(ref) for ref in refs if ref.is_dense) for refs in (operands, results)
                )
                yield _noted(f"{call.handler}({given})" + (taken and f" to {taken}"), call.location)
            case plan.CallHost(call, _, operands, results, _):
                yield from (f"download {self.ref(ref)}" for ref in operands if not holds_host_values(ref.type))
                yield _noted(f"host {call.handler}", call.location)
                yield from (f"upload {self.ref(ref)}" for ref in results if not holds_host_values(ref.type))
            case plan.UseList(primitive, _, operands, result, location):
                yield _noted(f"{primitive}({', '.join(map(self.ref, operands))}) to {self.ref(result)}", location)
            case plan.While():
                yield "repeat"
                yield from self.steps(step.condition, "  ")
                yield f"  leave unless {self.dim(step.test)}"
                yield from self.steps(step.body, "  ")
            case plan.Case():
                for number, branch in enumerate(step.branches):
                    yield f"if {self.dim(step.number)} is {number}" if number + 1 < len(step.branches) else "otherwise"
                    yield from self.steps(branch, "  ")
