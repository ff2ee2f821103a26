"""Decodes a routine into basic blocks, in the order that lets diverged threads meet again soonest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from graphkiln.runtime.ptx_sim.datatypes import PRED, U32
from graphkiln.runtime.ptx_sim.decoding import Instruction, Needs, Reader, Step
from graphkiln.runtime.ptx_sim.frames import Frame
from graphkiln.runtime.ptx_sim.syntax import Routine, Statement

_STEPS_BETWEEN_SWEEPS = 16


@dataclass(eq=False)
class Block:
    """`choice` gives each thread's position in `successors`, in which None is the end of the routine."""

    instructions: list[Instruction] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    choice: Reader | None = None
    successors: list[Block | None] = field(default_factory=list)
    gathers: str | Reader | None = None
    """Who must arrive before it starts; see `Instruction.gathers`."""
    exports: set[str] = field(default_factory=set)
    """The registers that it writes and that another block, or its own next run, may read."""
    rank: int = 0
    statements: dict[Step, Statement] = field(default_factory=dict)
    opcodes: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class Code:
    routine: Routine
    entry: Block | None
    needs: Needs


def decode_routine(routine: Routine, callee: Callable[[str], Code | None]) -> Code:
    needs = Needs()
    blocks = _Splitter(routine, needs, callee).split()
    for block in blocks:
        block.successors = list(map(_skip_empty, block.successors))
    for rank, block in enumerate(_loops_before_their_exits(blocks)):
        block.rank = rank
    _drop_temporaries(blocks, {variable.key for variable in routine.results})
    return Code(routine, _skip_empty(blocks[0]), needs)


class _Splitter:
    """A guarded instruction becomes a block that the others jump around, so no step ever sees a predicate."""

    def __init__(self, routine: Routine, needs: Needs, callee: Callable[[str], Code | None]) -> None:
        self._routine, self._needs, self._callee = routine, needs, callee
        self._labelled = {position: Block() for position in routine.labels.values()}
        self._blocks = [Block()]

    def split(self) -> list[Block]:
        for position, statement in enumerate([*self._routine.statements, None]):
            if position in self._labelled:
                self._continue_in(self._labelled[position])
            if statement is not None and statement.guard:
                test, skip = Instruction(statement, self._needs, self._callee), Block()
                self._end(test, test.source(statement.guard, PRED), [skip, taken := Block()], taken)
                self._add(statement)
                self._continue_in(skip)
            elif statement is not None:
                self._add(statement)
        self._blocks[-1].successors = [None]
        return self._blocks

    def _continue_in(self, block: Block) -> None:
        self._blocks[-1].successors = [block]
        self._blocks.append(block)

    def _end(self, i: Instruction, choice: Reader | None, successors: list[Block | None], following: Block) -> None:
        block = self._blocks[-1]
        block.choice, block.successors = choice, successors
        block.instructions += [i] if choice else []
        self._blocks.append(following)

    def _target(self, i: Instruction, label: str) -> Block:
        if label not in self._routine.labels:
            i.reject(f"there is no label {label}")
        return self._labelled[self._routine.labels[label]]

    def _add(self, statement: Statement) -> None:
        i = Instruction(statement, self._needs, self._callee)
        if i.opcode in ("bra", "brx", "ret", "exit"):
            self._jump(i)
            return
        step = i.decode()
        if i.gathers == "block" and not self._routine.is_entry:
            i.reject("the simulator has barriers only in kernels, not in functions")
        has_gathered = self._blocks[-1].gathers in ("block", i.gathers) and i.gathers in ("block", "warp")
        if i.gathers is not None and not has_gathered:
            self._continue_in(Block(gathers=i.gathers))
        block = self._blocks[-1]
        block.instructions.append(i)
        block.steps.append(step)
        block.statements[step] = statement
        block.opcodes[i.opcode] += 1

    def _jump(self, i: Instruction) -> None:
        i.take("uni")
        if i.opcode == "brx":
            i.need("idx")
            index, table = i.expect(2)
            labels = self._routine.jump_tables.get(table) or i.reject(f"there is no table {table}")
            self._end(i, i.source(index, U32), [self._target(i, label) for label in labels], Block())
        elif i.opcode == "exit" and not self._routine.is_entry:
            i.reject("the simulator exits only from kernels, not from functions")
        else:
            labels = i.expect(int(i.opcode == "bra"))
            self._end(i, None, [self._target(i, labels[0]) if labels else None], Block())
        i.require_nothing_left()


def _skip_empty(block: Block | None) -> Block | None:
    seen = set()
    while block is not None and not block.instructions and block not in seen:
        seen.add(block)
        block = block.successors[0]
    return block


def _loops_before_their_exits(blocks: list[Block]) -> Iterator[Block]:
    """A topological order in which each loop is contiguous and starts with its header."""
    pending = _components(blocks[:1], set(blocks))
    while pending:
        header, *body = pending.pop()
        yield header
        pending += _components([block for block in header.successors if block is not None], set(body))


def _components(roots: list[Block], among: set[Block]) -> list[list[Block]]:
    """Tarjan's strongly connected components, last first. Each starts with the block by which it was entered."""
    found: list[list[Block]] = []
    stack: list[Block] = []
    lowest: dict[Block, float] = {}
    path: list[tuple[Block | None, int, Iterator[Block | None]]] = [(None, 0, iter(roots))]
    while path:
        block, depth, successors = path[-1]
        following = next((b for b in successors if b in among and b not in lowest), None)
        if following is not None:
            lowest[following] = len(stack)
            path.append((following, len(stack), iter(following.successors)))
            stack.append(following)
            continue
        path.pop()
        if block is not None:
            lowest[block] = min([depth, *(lowest[b] for b in block.successors if b is not None and b in among)])
            if lowest[block] == depth:
                found.append(stack[depth:])
                lowest.update(dict.fromkeys(stack[depth:], float("inf")))
                del stack[depth:]
    return found


def _drop_temporaries(blocks: list[Block], results: set[str]) -> None:
    """Find each block's exports, and have it forget its other registers soon after their last use."""
    lasting = set(results)
    for block in blocks:
        written: set[str] = set()
        for i in block.instructions:
            lasting |= i.reads - written
            written |= i.writes
    for block in blocks:
        block.exports = {key for i in block.instructions for key in i.writes & lasting}
        last_uses = {key: n for n, i in enumerate(block.instructions) for key in (i.reads | i.writes) - lasting}
        dying: dict[int, list[str]] = {}
        for key, position in last_uses.items():
            dying.setdefault((position // _STEPS_BETWEEN_SWEEPS + 1) * _STEPS_BETWEEN_SWEEPS, []).append(key)
        for position in sorted(dying, reverse=True):
            if position <= len(block.steps):
                block.steps.insert(position, _forgetting(dying[position]))


def _forgetting(keys: list[str]) -> Step:
    def forget(frame: Frame) -> None:
        for key in keys:
            del frame[key]

    return forget
