"""Evaluate names, subscripts, operators and calls, each of which is little more than a call of the dialect's hook."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from tilec import ir
from tilec.diagnostics import Location, UnsupportedError
from tilec.frontend.context import Context
from tilec.frontend.dialect import Dialect
from tilec.frontend.errors import Undefined, fault, located, suggest
from tilec.frontend.function import Function
from tilec.frontend.memo import Witness
from tilec.frontend.names import read_in
from tilec.frontend.scope import UNBOUND, Scope, Unavailable

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
SPELLINGS = {"ClassDef": "class", "YieldFrom": "yield from", "TryStar": "try", "AsyncFunctionDef": "async def"}
Thunk = Callable[[], Any]


def unsupported(node: ast.AST) -> UnsupportedError:
    kind = type(node).__name__
    hint = "move it into a plain Python function, which runs while the kernel is compiled"
    return UnsupportedError(f"`{SPELLINGS.get(kind, kind.lower())}` is not supported inside a kernel", hint=hint)


class Expressions:
    """The part of a frame that evaluates expressions. The method for `ast.Name` is `_name`, and so on."""

    def __init__(self, context: Context, dialect: Dialect, function: Function, caller: Location | None) -> None:
        self.context, self.function, self.caller = context, function, caller
        self.dialect, self.build, self.memo = dialect, context.build, context.memo
        self.scope, self.witness = Scope(function.enclosing), context.memo.witness if context.memo else Witness()
        self._owner: ast.expr | None = (
            None  # the last expression that was wanted only for an attribute, or to be called
        )
        self.in_operand = False  # of `and`, `or` or a conditional, which only some runs evaluate

    def at(self, node: ast.AST) -> None:
        """Give what is emitted next the position of `node`."""
        self.build.location = self.function.locate(node, self.caller)

    def evaluate(self, node: ast.expr, place: bool = False) -> Any:
        if node in self.function.decided:
            return self.function.decided[node]
        try:
            if (method := getattr(self, f"_{type(node).__name__.lower()}", None)) is None:
                raise unsupported(node)
            return method(node, place) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else method(node)
        except Exception as error:
            diagnostic = located(error, self.function.locate(node, self.caller))
            raise diagnostic from diagnostic.__cause__

    def assign(self, target: ast.expr, value: Any, afresh: bool = False) -> None:
        raise NotImplementedError

    def condition(self, node: ast.expr) -> bool | ir.Expr:
        value = self.evaluate(node)
        self.at(node)
        if isinstance(test := self.dialect.condition(value), bool):
            self.note_decision(node)
        return test

    def note_decision(self, node: ast.AST) -> None:
        """What is evaluated next depends on this. That counts unless it reads only what is outside the kernel."""
        self.context.decisions += any(map(self.scope.is_kernels_own, read_in(node)))

    # Names and their parts.

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name, place: bool) -> Any:
        held = self.scope.lookup(node.id)
        if held is UNBOUND and (held := self.dialect.builtins.get(node.id, UNBOUND)) is UNBOUND:
            held = vars(builtins).get(node.id, UNBOUND)
            self.witness.builtin(node.id)
        if node is not self._owner:
            self.witness.use(held)
        if held is UNBOUND:
            visible = [name for names in (*self.scope.chain(), vars(builtins)) for name in names]
            raise fault(Undefined, f"name `{node.id}` is not defined", hint=suggest(node.id, visible))
        self.dialect.note_read(node.id, held)
        if isinstance(held, Unavailable):
            raise fault(NameError, held.message, hint=held.hint)
        return self.dialect.read(held, place)

    def _whole(self, part: ast.Attribute | ast.Subscript, place: bool) -> Any:
        root = part.value
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        place = place or (isinstance(root, ast.Name) and self.dialect.is_read_in_part(self.scope.names.get(root.id)))
        return self.evaluate(part.value, place)

    def _attribute(self, node: ast.Attribute, place: bool) -> Any:
        is_owner, self._owner = node is self._owner, node.value
        owner = self._whole(node, place)
        self.witness.attribute(owner, node.attr)
        if self.memo and self.memo.is_python(owner):
            owner = SimpleNamespace(**{node.attr: self.memo.attribute(owner, node.attr)})
        value = self.dialect.get_attribute(owner, node.attr, place)
        if not is_owner:
            self.witness.use(value)
        return value

    def _subscript(self, node: ast.Subscript, place: bool) -> Any:
        container, index = self._whole(node, place), self.evaluate(node.slice)
        self.at(node)
        return self.dialect.get_item(container, index, place)

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        if self.in_operand:
            raise NotImplementedError("`:=` is not supported in an operand that only some runs evaluate")
        self.assign(node.target, self.evaluate(node.value))
        return self._name(node.target, place=False)

    # Operators and calls.

    def _binop(self, node: ast.BinOp) -> Any:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        self.at(node)
        return self.dialect.operate(OPERATORS[type(node.op)], left, right)

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.negate(self.condition(node.operand))
        operand = self.evaluate(node.operand)
        self.at(node)
        return self.dialect.operate(OPERATORS[type(node.op)], operand)

    def negate(self, test: bool | ir.Expr) -> Any:
        return not test if isinstance(test, bool) else self.dialect.wrap(ir.call("not", test))

    def _call(self, node: ast.Call) -> Any:
        self._owner = node.func
        callee = self.evaluate(node.func)
        self.note_decision(node.func)
        kwargs: dict[str, Any] = {}
        changed = self.dialect.changed_parameters(callee)
        with self.dialect.evaluating_arguments(callee):
            args: list[Any] = []
            for arg in node.args:
                is_place = len(args) in changed and not isinstance(arg, ast.Starred)
                args += [self.evaluate(arg, place=True)] if is_place else self.items([arg])
            for keyword in node.keywords:
                value = self.evaluate(keyword.value, place=keyword.arg in changed)
                more = {keyword.arg: value} if keyword.arg else {**value}
                if repeated := more.keys() & kwargs.keys():
                    raise TypeError(f"the argument `{min(repeated)}` is given twice")
                kwargs |= more
        self.at(node)
        result = self.dialect.call(callee, args, kwargs)
        if self.dialect.is_new_function(result):
            self.witness.factory(callee, args, kwargs, result)
        else:
            self.witness.use(callee)
        return self.memo.result(callee, args, kwargs, result, self.context.call_counts) if self.memo else result

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items.extend(self.evaluate(node.value) if isinstance(node, ast.Starred) else [self.evaluate(node)])
        return items
