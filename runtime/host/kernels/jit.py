"""Compiles a small subset of Python to machine code, on first use.

Every value is a 64-bit integer that wraps. Comparisons are signed; `>>`, `//` and `%` are unsigned. The statements
are assignment, `if`, `while`, `for` over `range`, `break`, `continue` and `return`. A global name is an integer,
a function in the same subset, or a `machine.Builtin`. Kernels run with the GIL held.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, get_type_hints

from llvmlite import ir

from graphkiln.ir.errors import InternalError, InvalidArgumentError
from graphkiln.runtime.host.arrays import NOT_STRINGS
from graphkiln.runtime.host.kernels.machine import Address, Builtin
from graphkiln.runtime.interrupts import keeping_interrupts
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.native.image import Code
from graphkiln.runtime.native.linking import Library
from graphkiln.runtime.native.toolchain import Machine, host_triple

_WORD = ir.IntType(64)
_ENTRY = "gk_kernel"
_ARRAY_DATA = object.__basicsize__
"""Where an ndarray keeps the address of its elements: right after the object's header."""
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "lshr",
}  # fmt: skip
_COMPARISONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_COMPILING = freed_in_child(threading.Lock())


class Kernel:
    """Decorator for a function that Python calls. It passes contiguous arrays for the parameters typed `Address`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._run: Callable[..., int] = self._compile_and_run

    def __call__(self, *arguments: Any) -> int:
        try:
            return self._run(*arguments)
        except TypeError:  # from `size_of`
            raise InvalidArgumentError(NOT_STRINGS) from None

    def _compile_and_run(self, *arguments: Any) -> int:
        with keeping_interrupts(), _COMPILING:
            if not hasattr(self, "_library"):
                hints = get_type_hints(self._function, include_extras=True)
                takes_array = [hint == Address for name, hint in hints.items() if name != "return"]
                self._library = Library(_machine_code(self._function, takes_array), [_ENTRY])
                parameters = [ctypes.py_object if flag else ctypes.c_int64 for flag in takes_array]
                self._run = ctypes.PYFUNCTYPE(ctypes.c_int64, *parameters)(self._library.addresses[_ENTRY])
        return self._run(*arguments)


def _machine_code(function: Callable[..., Any], takes_array: Sequence[bool]) -> Code:
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * len(takes_array)), _ENTRY)
    b = ir.IRBuilder(entry.append_basic_block())
    arguments = [
        _load(b, b.add(argument, _WORD(_ARRAY_DATA)), 64) if flag else argument
        for argument, flag in zip(entry.args, takes_array)
    ]
    b.ret(b.call(_defined(module, function), arguments))
    text = "\n".join(map(str, module.globals.values()))  # without a target, which the machine adds
    return Machine(host_triple(), "", "", inlines=True).loadable_code(text)


def _load(b: Any, address: Any, bits: int) -> Any:
    loaded = b.load(b.inttoptr(address, ir.IntType(bits).as_pointer()), align=1)
    return loaded if bits == 64 else b.zext(loaded, _WORD)


@functools.cache
def _definitions(module: Any) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.FunctionDef)}


def _defined(module: Any, function: Callable[..., Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    if name not in module.globals:
        tree = _definitions(inspect.getmodule(function))[function.__name__]
        target = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * len(tree.args.args)), name)
        target.linkage = "internal"
        if not any(isinstance(node, ast.For | ast.While) for node in ast.walk(tree)):
            target.attributes.add("alwaysinline")
        _Translator(target, function.__globals__).translate(tree)
    return module.globals[name]


class _Translator:
    def __init__(self, target: Any, names: dict[str, Any]) -> None:
        self._names = names
        self._prologue = ir.IRBuilder(target.append_basic_block())
        self._b = ir.IRBuilder(target.append_basic_block())
        self._cells: dict[str, Any] = {}
        self._loops: list[tuple[Any, Any]] = []
        """Where `continue` and `break` go."""

    def translate(self, tree: ast.FunctionDef) -> None:
        first = self._b.block
        for parameter, value in zip(tree.args.args, self._b.function.args):
            self._assign(parameter.arg, value)
        self._statements(tree.body[ast.get_docstring(tree) is not None :])
        self._b.ret(_WORD(0))
        self._prologue.branch(first)

    def _assign(self, name: str, value: Any) -> None:
        if name not in self._cells:
            self._cells[name] = self._prologue.alloca(_WORD)
        self._b.store(value, self._cells[name])

    def _statements(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        b = self._b
        match node:
            case ast.Assign([ast.Name(name)], value):
                self._assign(name, self._value(value))
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, result in zip(targets, [self._value(value) for value in values], strict=True):
                    self._assign(ast.unparse(target), result)
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                self._assign(name, self._value(ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self._value(value)
            case ast.If(test, body, otherwise):
                with b.if_else(self._truth(test)) as branches:
                    for branch, statements in zip(branches, (body, otherwise)):
                        with branch:
                            self._statements(statements)
            case ast.While(test, body, []):
                self._loop(lambda: self._truth(test), body, lambda: None)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*begin, end]), body, []) if len(begin) < 2:
                limit = self._value(end)
                self._assign(name, self._value(begin[0]) if begin else _WORD(0))
                self._loop(
                    lambda: b.icmp_signed("<", b.load(self._cells[name]), limit),
                    body,
                    lambda: self._assign(name, b.add(b.load(self._cells[name]), _WORD(1))),
                )
            case ast.Return(value):
                b.ret(_WORD(0) if value is None else self._value(value))
                b.position_at_end(b.append_basic_block())
            case ast.Break() | ast.Continue():
                b.branch(self._loops[-1][isinstance(node, ast.Break)])
                b.position_at_end(b.append_basic_block())
            case _:
                raise InternalError(f"a kernel cannot hold `{ast.unparse(node)}`")

    def _loop(self, holds: Callable[[], Any], body: Sequence[ast.stmt], advance: Callable[[], None]) -> None:
        b = self._b
        head, inside, latch, after = (b.append_basic_block() for _ in range(4))
        b.branch(head)
        b.position_at_end(head)
        b.cbranch(holds(), inside, after)
        b.position_at_end(inside)
        self._loops.append((latch, after))
        self._statements(body)
        self._loops.pop()
        b.branch(latch)
        b.position_at_end(latch)
        advance()
        b.branch(head)
        b.position_at_end(after)

    def _truth(self, node: ast.expr) -> Any:
        return self._b.icmp_signed("!=", self._value(node), _WORD(0))

    def _value(self, node: ast.expr) -> Any:
        b = self._b
        match node:
            case ast.Constant(int(number)):
                return _WORD(int(number))
            case ast.Name(name):
                return b.load(self._cells[name]) if name in self._cells else _WORD(int(self._names[name]))
            case ast.UnaryOp(ast.USub(), operand):
                return b.neg(self._value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return b.zext(b.not_(self._truth(operand)), _WORD)
            case ast.BinOp(left, operator, right):
                return getattr(b, _OPERATORS[type(operator)])(self._value(left), self._value(right))
            case ast.Compare(left, [operator], [right]):
                return b.zext(b.icmp_signed(_COMPARISONS[type(operator)], self._value(left), self._value(right)), _WORD)
            case ast.BoolOp(operator, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(operator, others)
                if isinstance(operator, ast.And):
                    return self._choice(first, rest, ast.Constant(0))
                return self._choice(first, ast.Constant(1), rest)
            case ast.IfExp(test, chosen, otherwise):
                return self._choice(test, chosen, otherwise)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(self._names[name], [self._value(argument) for argument in arguments])
        raise InternalError(f"a kernel cannot hold `{ast.unparse(node)}`")

    def _choice(self, test: ast.expr, *alternatives: ast.expr) -> Any:
        b, cell = self._b, self._prologue.alloca(_WORD)
        with b.if_else(self._truth(test)) as branches:
            for branch, alternative in zip(branches, alternatives):
                with branch:
                    b.store(self._value(alternative), cell)
        return b.load(cell)

    def _call(self, callee: Any, arguments: list[Any]) -> Any:
        b = self._b
        if not isinstance(callee, Builtin):
            return b.call(_defined(b.module, callee), arguments)
        if callee.action == "load":
            return _load(b, arguments[0], callee.bits)
        type_ = ir.IntType(callee.bits) if callee.bits else ir.VoidType()
        if callee.action == "store":
            b.store(b.trunc(arguments[1], type_), b.inttoptr(arguments[0], type_.as_pointer()), align=1)
            return _WORD(0)
        if not callee.symbol:
            target = b.inttoptr(arguments[0], ir.FunctionType(type_, [_WORD] * len(arguments[1:])).as_pointer())
            return b.zext(b.call(target, arguments[1:]), _WORD)
        if callee.symbol not in b.module.globals:
            ir.Function(b.module, ir.FunctionType(type_, [_WORD] * len(arguments)), callee.symbol)
        result = b.call(b.module.globals[callee.symbol], arguments)
        return b.sext(result, _WORD) if callee.bits else _WORD(0)
