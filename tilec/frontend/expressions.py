"""Evaluate expressions. Only `and`, `or`, `not` and conditionals are more than a call of the dialect's hook."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from tilec import ir
from tilec.diagnostics import Location, UnsupportedError
from tilec.frontend.errors import fault, located, suggest
from tilec.frontend.function import Function
from tilec.frontend.scope import UNBOUND, Scope, Unavailable
from tilec.frontend.source import Definition

if TYPE_CHECKING:
    from tilec.frontend.stage import Stage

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


def as_expression(ops: Sequence[ir.Op], result: ir.Expr) -> ir.Expr | None:
    """`result` with no need of `ops`, if all they do is define temporaries."""
    values: dict[ir.Var, ir.Expr] = {}
    for op in ops:
        if not isinstance(op, ir.Let) or op.var.name:
            return None
        values[op.var] = ir.substitute(op.value, values)
    return ir.substitute(result, values)


class Expressions:
    """The part of a frame that evaluates expressions. The method for `ast.Name` is `_name`, and so on."""

    def __init__(self, stage: Stage, function: Function, caller: Location | None) -> None:
        self.stage, self.function, self.caller = stage, function, caller
        self.dialect, self.build = stage.dialect, stage.build
        self.scope = Scope(function.enclosing)
        self.in_operand = False  # of `and`, `or` or a conditional, which only some runs evaluate

    def at(self, node: ast.AST) -> None:
        """Give what is emitted next the position of `node`."""
        self.build.location = self.function.locate(node, self.caller)

    def evaluate(self, node: ast.expr, place: bool = False) -> Any:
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
        return self.dialect.condition(value)

    # Names and their parts.

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name, place: bool) -> Any:
        held = self.scope.lookup(node.id)
        if held is UNBOUND:
            held = self.dialect.builtins.get(node.id, vars(builtins).get(node.id, UNBOUND))
        if held is UNBOUND:
            visible = [name for names in (*self.scope.chain(), vars(builtins)) for name in names]
            raise fault(NameError, f"name `{node.id}` is not defined", hint=suggest(node.id, visible))
        if isinstance(held, Unavailable):
            raise fault(NameError, held.message, hint=held.hint)
        return self.dialect.read(held, place)

    def _attribute(self, node: ast.Attribute, place: bool) -> Any:
        return self.dialect.get_attribute(self.evaluate(node.value, place), node.attr, place)

    def _subscript(self, node: ast.Subscript, place: bool) -> Any:
        container, index = self.evaluate(node.value, place), self.evaluate(node.slice)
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
            return self._negate(self.condition(node.operand))
        operand = self.evaluate(node.operand)
        self.at(node)
        return self.dialect.operate(OPERATORS[type(node.op)], operand)

    def _negate(self, test: bool | ir.Expr) -> Any:
        return not test if isinstance(test, bool) else self.dialect.wrap(ir.call("not", test))

    def _compare(self, node: ast.Compare) -> Any:
        operands = [self.evaluate(node.left)]

        def link(operator: ast.cmpop, right: ast.expr) -> Any:
            operands.append(self.evaluate(right))
            self.at(node)
            return self._compare_two(operator, *operands[-2:])

        return self._short_circuit(
            "and", [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        )

    def _compare_two(self, operator: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(operator, ast.Is | ast.IsNot):
            return (left is right) == isinstance(operator, ast.Is)
        if not isinstance(operator, ast.In | ast.NotIn):
            return self.dialect.operate(OPERATORS[type(operator)], left, right)
        if isinstance(right, tuple | list | set | frozenset) and right:
            tests = [self.dialect.condition(item is left or self.dialect.operate("eq", left, item)) for item in right]
            absent = ir.all_of(ir.call("not", test) for test in tests)
            found = self._negate(bool(absent.value) if isinstance(absent, ir.Const) else absent)
        else:
            found = left in right
        return found if isinstance(operator, ast.In) else self._negate(self.dialect.condition(found))

    def _call(self, node: ast.Call) -> Any:
        callee = self.evaluate(node.func)
        kwargs: dict[str, Any] = {}
        with self.dialect.evaluating_arguments(callee):
            args = self._items(node.args)
            for keyword in node.keywords:
                value = self.evaluate(keyword.value)
                more = {keyword.arg: value} if keyword.arg else {**value}
                if repeated := more.keys() & kwargs.keys():
                    raise TypeError(f"the argument `{min(repeated)}` is given twice")
                kwargs |= more
        self.at(node)
        return self.dialect.call(callee, args, kwargs)

    # What may be evaluated on some runs only.

    @contextmanager
    def _operand(self) -> Iterator[list[ir.Op]]:
        outer, self.in_operand = self.in_operand, True
        with self.build.collect() as ops:
            yield ops
        self.in_operand = outer

    def _boolop(self, node: ast.BoolOp) -> Any:
        operands = [partial(self.evaluate, value) for value in node.values]
        return self._short_circuit("and" if isinstance(node.op, ast.And) else "or", operands)

    def _short_circuit(self, kind: str, operands: Sequence[Thunk]) -> Any:
        first = operands[0]()
        if len(operands) == 1:
            return first
        test = self.dialect.condition(first)
        if isinstance(test, bool):
            return self._short_circuit(kind, operands[1:]) if test == (kind == "and") else first
        with self._operand() as ops:
            rest = ir.as_expr(self.dialect.condition(self._short_circuit(kind, operands[1:])))
        if (pure := as_expression(ops, rest)) is not None:
            return self.dialect.wrap(ir.call(kind, test, pure))
        result = self.build.variable("", test)
        with self.build.when(result.load() if kind == "and" else ir.call("not", result.load())):
            self.build.emit(*ops)
            self.build.store(result, rest)
        return self.dialect.wrap(result.load())

    def _ifexp(self, node: ast.IfExp) -> Any:
        test = self.condition(node.test)
        if isinstance(test, bool):
            return self.evaluate(node.body if test else node.orelse)
        with self._operand() as then:
            if_true = self.evaluate(node.body)
        with self._operand() as otherwise:
            if_false = self.evaluate(node.orelse)
        self.at(node)
        if not then and not otherwise:
            return self.dialect.select(test, if_true, if_false)
        with self.build.collect():  # only to learn the type of the result
            like = self.dialect.select(test, if_true, if_false)
        result = self.allocate("", like)
        for ops, value in ((then, if_true), (otherwise, if_false)):
            with self.stage.emitting_into(ops):
                self.store(result, value)
        self.build.emit(ir.If(test, tuple(then), tuple(otherwise)))
        return self.load(result)

    def allocate(self, name: str, like: Any) -> Any:
        """Storage for a result that run-time control flow picks; for a tuple, a tuple of them."""
        if isinstance(like, tuple):
            return tuple(self.allocate(name, item) for item in like)
        if (storage := self.dialect.storage(name, like)) is None:
            raise TypeError(f"{self.dialect.describe(like)} can't be chosen at run time")
        return storage

    def store(self, storage: Any, value: Any) -> None:
        if not isinstance(storage, tuple):
            storage.store(value)
        elif isinstance(value, tuple) and len(value) == len(storage):
            for pair in zip(storage, value, strict=True):
                self.store(*pair)
        else:
            raise TypeError(f"another path gives {len(storage)} values here")

    def load(self, storage: Any) -> Any:
        return tuple(map(self.load, storage)) if isinstance(storage, tuple) else self.dialect.read(storage)

    # Containers and text.

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += self.evaluate(node.value) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return items

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    def _list(self, node: ast.List) -> list[Any]:
        return self._items(node.elts)

    def _set(self, node: ast.Set) -> set[Any]:
        return set(self._items(node.elts))

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result |= {self.evaluate(key): self.evaluate(value)} if key else {**self.evaluate(value)}
        return result

    def _joinedstr(self, node: ast.JoinedStr) -> str:
        return "".join(self._items(node.values))

    def _formattedvalue(self, node: ast.FormattedValue) -> str:
        conversions: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
        value = self.evaluate(node.value)
        value = conversions[node.conversion](value) if node.conversion in conversions else value
        return format(value, self.evaluate(node.format_spec) if node.format_spec else "")

    def _listcomp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> list[Any]:
        return self._comprehend(node.generators, lambda: self.evaluate(node.elt))

    def _setcomp(self, node: ast.SetComp) -> set[Any]:
        return set(self._listcomp(node))

    def _generatorexp(self, node: ast.GeneratorExp) -> Iterator[Any]:
        return iter(self._listcomp(node))

    def _dictcomp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(self._comprehend(node.generators, lambda: (self.evaluate(node.key), self.evaluate(node.value))))

    def _comprehend(self, clauses: Sequence[ast.comprehension], element: Thunk) -> list[Any]:
        if not clauses:
            return [element()]
        results, iterable, outer = [], self.evaluate(clauses[0].iter), self.scope
        self.scope = Scope(outer)
        for item in iterable:
            self.stage.step()
            self.assign(clauses[0].target, item, afresh=True)
            if all(self.evaluate(test) for test in clauses[0].ifs):
                results += self._comprehend(clauses[1:], element)
        self.scope = outer
        return results

    # Inner functions.

    def _lambda(self, node: Definition) -> Function:
        kind, arguments = inspect.Parameter, node.args
        positional = [(arg, kind.POSITIONAL_ONLY) for arg in arguments.posonlyargs]
        declared: list[tuple[ast.arg | None, Any]] = [*positional]
        declared += [(arg, kind.POSITIONAL_OR_KEYWORD) for arg in arguments.args]
        defaults = [None] * (len(declared) - len(arguments.defaults)) + [*arguments.defaults, None]
        defaults += [*arguments.kw_defaults, None]
        declared += [(arguments.vararg, kind.VAR_POSITIONAL)]
        declared += [*((arg, kind.KEYWORD_ONLY) for arg in arguments.kwonlyargs), (arguments.kwarg, kind.VAR_KEYWORD)]
        parameters = [
            inspect.Parameter(arg.arg, how, default=self.evaluate(default) if default else kind.empty)
            for (arg, how), default in zip(declared, defaults, strict=True)
            if arg
        ]
        annotations = {arg.arg: self.evaluate(arg.annotation) for arg, _ in declared if arg and arg.annotation}
        return Function(node, self.function.file, inspect.Signature(parameters), self.scope, annotations)
