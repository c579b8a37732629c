"""A function that the front end evaluates, where Python would run it: a kernel, or something inlined into one."""

from __future__ import annotations
import __future__

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import FrameType, FunctionType
from typing import Any

from tilec.diagnostics import Location
from tilec.frontend.errors import located
from tilec.frontend.names import Liveness, assigned_in, read_in
from tilec.frontend.scope import Scope
from tilec.frontend.source import Definition, Text, span


@dataclass(eq=False)
class Function:
    text: Text | Definition  # a tree, if a kernel defined it
    file: str
    signature: inspect.Signature
    enclosing: Scope
    written_annotations: Mapping[str, Any] = field(default_factory=dict)  # postponed ones are strings
    python: Any = None  # the function that it was made from; none if a kernel defined it
    decided: Mapping[ast.expr, Any] = field(default_factory=dict)  # the expressions that its decorator has evaluated

    @staticmethod
    def of(function: Callable[..., Any] | Function) -> Function:
        """Call this from the decorator: postponed annotations may need names that only the defining call still has."""
        if isinstance(function, Function):
            return function
        function = inspect.unwrap(function)
        if not isinstance(function, FunctionType):
            raise TypeError(f"expected a Python function, but got {type(function).__name__}")
        text = Text(function)
        namespaces = (_Cells(function), _defining_locals(text), function.__globals__)
        scope, file = Scope(namespaces=namespaces, is_outside=True), function.__code__.co_filename
        return Function(text, file, inspect.signature(function), scope, function.__annotations__, function)

    def snapshot(self, only: Collection[str] | None = None) -> Function:
        """The same function, with the outer names that are bound by now fixed at their present values."""
        namespaces, wanted = list(self.enclosing.chain())[::-1], self.mentions if only is None else only
        present = {name: names[name] for names in namespaces for name in wanted if name in names}
        return replace(self, enclosing=Scope(self.enclosing, names=present, is_outside=True))

    @cached_property
    def node(self) -> Definition:
        return self.text.node if isinstance(self.text, Text) else self.text

    @cached_property
    def name(self) -> str:
        return self.text.code.co_name if isinstance(self.text, Text) else getattr(self.text, "name", "<lambda>")

    @property
    def doc(self) -> str:
        return (ast.get_docstring(self.node) if isinstance(self.node, ast.FunctionDef) else None) or ""

    @property
    def location(self) -> Location:
        return span(self.file, self.node.lineno, self.node.col_offset, None, self.name, None)

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return self.node.body

    @cached_property
    def mentions(self) -> frozenset[str]:
        """Every name that the text reads."""
        return read_in(self.node)

    @cached_property
    def own_names(self) -> frozenset[str]:
        """Its parameters, and the names that it binds."""
        return frozenset((*self.signature.parameters, *assigned_in(self.body)))

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body)

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """The annotations of the parameters and of "return", evaluated even if they were postponed."""
        result = dict(self.written_annotations)
        for name, annotation in result.items():
            if type(annotation) is str:
                visible = {key: value for names in list(self.enclosing.chain())[::-1] for key, value in names.items()}
                try:
                    result[name] = eval(annotation, visible)
                except Exception as error:
                    raise located(error, self.parameter_location(name)) from error
        return result

    def locate(self, node: Any, caller: Location | None = None) -> Location:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return span(self.file, node.lineno, node.col_offset, end, self.name, caller)

    def parameter_location(self, name: str) -> Location:
        args = self.node.args
        declared = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
        found = [node for node in declared if node and node.arg == name]
        return self.locate(found[0]) if found else self.location

    def arguments(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The value of each parameter in this call, defaults included."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)


class _Cells(Mapping[str, Any]):
    """The variables of a closure, as they are at the time of each lookup."""

    def __init__(self, function: FunctionType) -> None:
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def __getitem__(self, name: str) -> Any:
        with suppress(ValueError):
            return self.cells[name].cell_contents
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.cells if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _defining_locals(text: Text) -> dict[str, Any]:
    """What annotations name in the calls that are defining `function`. Python captures none of it once postponed."""
    code = text.code
    is_postponed = code.co_flags & __future__.annotations.compiler_flag or sys.version_info >= (3, 14)
    if "." not in code.co_qualname or not is_postponed:
        return {}
    annotations = [getattr(part, "annotation", None) or getattr(part, "returns", None) for part in ast.walk(text.node)]
    wanted = read_in(*annotations)
    found: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if any(constant is code for constant in frame.f_code.co_consts) and frame.f_locals is not frame.f_globals:
            found = {name: value for name, value in frame.f_locals.items() if name in wanted} | found
            code = frame.f_code
        frame = frame.f_back
    return found
