"""Evaluate one call of a function, statement by statement."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.context import Context
from tilec.frontend.dialect import Dialect, Storage
from tilec.frontend.errors import fault, located
from tilec.frontend.evaluator.control import Control
from tilec.frontend.evaluator.expressions import OPERATORS, unsupported
from tilec.frontend.function import Function
from tilec.frontend.memo import Memo
from tilec.frontend.scope import UNBOUND, Unavailable


class Frame(Control):
    def __init__(
        self, context: Context, dialect: Dialect, function: Function, arguments: Mapping[str, Any], parent: Frame | None
    ) -> None:
        super().__init__(context, dialect, function, context.build.location if parent else None)
        self.is_call_conditional: bool = parent is not None and parent.is_conditional
        self.scope.names |= arguments
        self.guards, self.jumps = [], []
        self.end = self.label("returned")
        self.result: Any = None
        self.result_storage: Any = None  # if a `return` stands under run-time control flow
        self.returns_nothing = False

    @property
    def is_conditional(self) -> bool:
        """Whether run-time control flow stands around this point, here or in a caller."""
        return bool(self.level or self.in_operand or self.is_call_conditional)

    def run(self) -> Any:
        self.at(self.function.node)
        exits = self.stretch(lambda: self.block(self.function.body), frozenset())
        if self.result_storage is None:
            return self.result
        may_end = not (exits.always or isinstance(self.function.body[-1], ast.While))
        if may_end and (default := self.dialect.default_result(self.result_storage)) is not None:
            with self.build.when(self.not_jumped(exits.labels)):
                self.store(self.result_storage, default)
            may_end = False
        if self.returns_nothing or may_end:
            location = self.function.locate(self.function.node, self.caller)
            raise fault(TypeError, f"`{self.function.name}` returns a value on some paths only", location=location)
        return self.load(self.result_storage)

    def block(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            try:
                self.at(node)
                self.context.step()
                if (method := getattr(self, f"_{type(node).__name__.lower()}_statement", None)) is None:
                    raise unsupported(node)
                self.dialect.before_statement()
                method(node)
                self.dialect.after_statement()
            except Exception as error:
                diagnostic = located(error, self.function.locate(node, self.caller))
                raise diagnostic from diagnostic.__cause__

    # Assignment.

    def held(self, name: str) -> Any:
        held = self.scope.owner(name).names.get(name, UNBOUND)
        return UNBOUND if isinstance(held, Unavailable) else held

    def bind(self, name: str, value: Any, afresh: bool = False) -> None:
        is_outer = name in self.scope.nonlocals and not isinstance(self.held(name), Storage)
        if is_outer and self.is_conditional:
            raise NotImplementedError(f"`{name}` is `nonlocal`, so it can't be assigned under run-time control flow")
        self.scope.owner(name).names[name] = self.dialect.bind(name, value, UNBOUND if afresh else self.held(name))

    def assign(self, target: ast.expr, value: Any, afresh: bool = False) -> None:
        match target:
            case ast.Name():
                self.bind(target.id, value, afresh)
            case ast.Subscript():
                container, index = self.evaluate(target.value, place=True), self.evaluate(target.slice)
                self.at(target)
                self.dialect.set_item(container, index, value)
            case ast.Attribute():
                self.dialect.set_attribute(self.evaluate(target.value, place=True), target.attr, value)
            case ast.Tuple() | ast.List():
                for part, item in zip(target.elts, self._unpack(target.elts, value), strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item, afresh)

    def _unpack(self, targets: Sequence[ast.expr], value: Any) -> list[Any]:
        """One item for each target, all evaluated before the first is assigned."""
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        items = list(map(self.dialect.settle, self.dialect.unpack(value, len(targets)) if star is None else value))
        if star is not None and len(items) >= len(targets) - 1:
            end = star + len(items) - len(targets) + 1
            items[star:end] = [items[star:end]]
        if len(items) != len(targets):
            problem = "too many" if len(items) > len(targets) else "not enough"
            raise ValueError(f"{problem} values to unpack (expected {len(targets)})")
        return items

    def _assign_statement(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        self.at(node)
        value = self.dialect.settle(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def _annassign_statement(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))
        elif isinstance(node.target, ast.Name):
            name = node.target.id
            if (held := self.dialect.annotate(name, self.evaluate(node.annotation), self.held(name))) is not UNBOUND:
                self.scope.names[name] = held

    def _augassign_statement(self, node: ast.AugAssign) -> None:
        target, operator = node.target, OPERATORS[type(node.op)]
        owner = self.evaluate(target) if isinstance(target, ast.Name) else self.evaluate(target.value, place=True)
        index = self.evaluate(target.slice) if isinstance(target, ast.Subscript) else None
        earlier = len(ops := self.build.blocks[-1])
        value = self.evaluate(node.value)
        self.at(node)
        if isinstance(target, ast.Name):
            self.bind(target.id, self.dialect.operate_in_place(operator, owner, value))
        elif isinstance(target, ast.Subscript):
            self.dialect.check_operand(owner, tuple(ops[earlier:]))
            self.dialect.update_item(owner, index, operator, value)
        else:
            self.dialect.update_attribute(owner, target.attr, operator, value)

    def _delete_statement(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                del self.evaluate(target.value)[self.evaluate(target.slice)]
            elif isinstance(target, ast.Name):
                self.scope.names[target.id] = Unavailable(f"`{target.id}` has been deleted")
            else:
                raise unsupported(node)

    def _nonlocal_statement(self, node: ast.Nonlocal) -> None:
        self.scope.nonlocals.update(node.names)

    def _functiondef_statement(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(decorator) for decorator in node.decorator_list]
        function: Any = self._lambda(node)
        for decorator in reversed(decorators):
            function = decorator(function)
        self.scope.names[node.name] = function

    def _import_statement(self, node: ast.Import | ast.ImportFrom) -> None:
        Memo.lapse()
        imported: dict[str, Any] = {}
        module = {name: self.scope.lookup(name) for name in ("__name__", "__package__", "__spec__")}
        exec(compile(ast.Module([node], []), "<import>", "exec"), module, imported)
        self.scope.names |= imported

    _importfrom_statement = _import_statement

    # Control flow.

    def _expr_statement(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _pass_statement(self, node: ast.Pass) -> None:
        pass

    def _break_statement(self, node: ast.Break) -> None:
        self.break_loop()

    def _continue_statement(self, node: ast.Continue) -> None:
        self.continue_loop()

    def _return_statement(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else None
        self.at(node)
        if self.level == 0:
            self.result = value
        elif not self.dialect.early_return or any(loop.end is None for loop in self.loops):
            hint = "put the statements that it would skip under an `if`"
            raise CompileError("`return` can't stand under run-time control flow here", hint=hint)
        elif value is None:
            self.returns_nothing = True
        else:
            if self.result_storage is None:
                with self.context.emitting_into(self.end.ops):
                    self.result_storage = self.allocate("result", value)
            self.store(self.result_storage, value)
        self.jump(self.end)

    def _with_statement(self, node: ast.With) -> None:
        level = self.level
        with ExitStack() as stack:
            for item in node.items:
                value = stack.enter_context(self.evaluate(item.context_expr))
                if item.optional_vars:
                    self.assign(item.optional_vars, value, afresh=True)
            exits = self.stretch(lambda: self.block(node.body), self.function.liveness.after[node])
            exits.always &= self.level == level  # or else the body may not run
            self.at(node)
        self.go_on(exits)

    def _assert_statement(self, node: ast.Assert) -> None:
        test = self.condition(node.test) if self.dialect.checks_assertions else True
        if test is True:
            return
        message = self.evaluate(node.msg) if node.msg else None
        self.at(node)
        if test is False:
            raise AssertionError(message or f"assertion failed: {ast.unparse(node.test)}")
        self.dialect.assertion(test, message)

    def _raise_statement(self, node: ast.Raise) -> None:
        if node.exc is None:
            raise unsupported(node)
        raise self.evaluate(node.exc)
