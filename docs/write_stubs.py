"""Write the stubs through which editors know the dialects, whose builtins exist only in tables until Python runs.

A name that some module defines is imported from there, so that an editor finds its source. A builtin is declared with
its parameters and its docstring. The types of a kernel's values are the compiler's to check, so here they are `Any`.
"""

import enum
import importlib
import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

from tilec.cli.stubs import is_public
from tilec.tilelang.language.registry import LANGUAGE
from tilec.warp.language.builtins.registry import BUILTINS

TABLES = {
    "tilec.warp": BUILTINS.entries,
    "tilec.warp.types": {},
    "tilec.warp.utils": {},
    "tilec.tilelang": {},
    "tilec.tilelang.language": LANGUAGE.entries,
    "tilec.tilelang.layout": {},
    "tilec.tilelang.utils": {},
}
HEADING = "# Written by `make docs`."
PLAIN = ("Any", "bool", "float", "int", "str")
WIDTH = 120


def stubs() -> dict[Path, str]:
    modules = map(importlib.import_module, TABLES)
    return {Path(module.__file__).with_suffix(".pyi"): Stub(module).text() for module in modules}


class Stub:
    def __init__(self, module: ModuleType) -> None:
        self.module, self.table = module, TABLES[module.__name__]
        values = {name: getattr(module, name) for name in dir(module) if name[0] != "_" or name in self.table}
        self.values = {name: value for name, value in values.items() if name in self.table or is_offered(name, value)}
        self.imports = {"from typing import Any"}

    def text(self) -> str:
        version = [f"__version__: {self.plain('str')}"] * hasattr(self.module, "__version__")
        declarations = [text for name, value in self.values.items() if (text := self.declaration(name, value))]
        names = textwrap.fill(", ".join(f'"{name}"' for name in self.values), WIDTH - 4)
        imports = sorted(self.imports, key=lambda line: ("tilec" in line, line))
        heading = f"{HEADING}\n{docstring(self.module.__doc__.splitlines()[0])}"
        parts = [heading, "\n".join(imports), f"__all__ = [\n{indent(names)}\n]", *version, *declarations]
        return "\n\n".join(parts) + "\n"

    def declaration(self, name: str, value: object) -> str | None:
        entry = self.table.get(name)
        if name == "Any":  # `T.Any` is as good as Python's, which every stub imports
            return None
        if entry and not entry.supported:
            return self.variable(name, "Any", f"Not supported by tilec: {entry.doc}")
        if not entry and (origin := origin_of(value, self.module)):
            return self.imports.add(f"from {origin[0]} import {origin[1]} as {name}")

        is_function = callable(value) and inspect.isfunction(inspect.unwrap(value))
        doc = entry.doc if entry else own_doc(value) if is_function or isinstance(value, type) else ""
        if type(value) in (bool, int, float, str):
            return self.variable(name, self.plain(type(value).__name__), doc)
        if isinstance(value, enum.EnumType):
            self.imports.add(f"from enum import {(base := 'StrEnum' if issubclass(value, str) else 'IntEnum')}")
            members = [f"{key} = {member.value!r}" for key, member in value.__members__.items()]
            return "\n".join([f"class {name}({base}):", *map(indent, [docstring(doc)] * bool(doc) + members)])
        if isinstance(value, type) and vars(value).get("_rank"):  # so that `wp.zeros(...)` is a `wp.array2d[T]`
            family = value.__base__.__name__
            return f"{name} = {family}\n{docstring(f'`wp.{family}` with {value._rank} dimension(s).')}"
        if is_function and not isinstance(value, type):
            return self.function(name, value, doc)
        if is_scalar_type(value) or not callable(value) or not doc:
            return self.variable(name, "Any", doc)
        return self.annotation_class(name, value, doc)

    def variable(self, name: str, kind: str, doc: str) -> str:
        return f"{name}: {kind}" + f"\n{docstring(doc)}" * bool(doc)

    def function(self, name: str, value: object, doc: str) -> str:
        signature = inspect.signature(value)
        result = "None" if signature.return_annotation in ("None", "NoReturn") else "Any"
        return f"{self.heading(name, self.parameters(signature), result)}\n{indent(docstring(doc) if doc else '...')}"

    def annotation_class(self, name: str, value: object, doc: str) -> str:
        """Such as `T.Tensor` or `wp.vec3`, which may be called, subscripted, and written as an annotation."""
        try:
            parameters = self.parameters(inspect.signature(value))
        except ValueError:
            parameters = ["*args: Any", "**kwargs: Any"]
        methods = {"__new__": ["cls", *parameters], "__class_getitem__": ["cls", "key: Any"]}
        members = (f"{self.heading(method, own, 'Any')} ..." for method, own in methods.items())
        return "\n".join([f"class {name}(Any):", *map(indent, [docstring(doc), *members])])

    def heading(self, name: str, parameters: list[str], result: str) -> str:
        line = f"def {name}({', '.join(parameters)}) -> {result}:"
        lines = [f"def {name}(", *(indent(f"{parameter},") for parameter in parameters), f") -> {result}:"]
        return line if len(line) <= WIDTH - 8 else "\n".join(lines)

    def parameters(self, signature: inspect.Signature) -> list[str]:
        """As Python itself spells them, with `/` and `*` in their places."""
        parameters = [
            parameter.replace(annotation=Text(self.annotation(parameter)), default=default_of(parameter))
            for parameter in signature.parameters.values()
        ]
        text = str(inspect.Signature(parameters))[1:-1]
        return re.split(r", (?=[*/]|\w+:)", text) if text else []

    def annotation(self, parameter: inspect.Parameter) -> str:
        choices = str(parameter.annotation).split(" | ")
        is_plain = choices != ["None"] and all(choice in (*PLAIN, "None") for choice in choices)
        return " | ".join(map(self.plain, choices)) if is_plain else "Any"

    def plain(self, name: str) -> str:
        """One of Python's own names, which a builtin such as `wp.bool` may hide."""
        if name == "Any" or name not in self.values:
            return name
        self.imports.add(f"from builtins import {name} as _{name}")
        return f"_{name}"


class Text(str):
    __repr__ = str.__str__


def default_of(parameter: inspect.Parameter) -> object:
    default = parameter.default
    is_literal = type(default) in (bool, int, float, str, type(None)) or default == ()
    return default if is_literal or default is parameter.empty else Text("...")


def is_offered(name: str, value: object) -> bool:
    """Whether it is more than something that the module needed for itself."""
    if isinstance(value, ModuleType):
        return value.__name__.startswith("tilec.") and is_public(value.__name__)
    is_pythons = getattr(value, "__module__", "") in ("typing", "collections.abc", "enum", "__future__")
    return not is_pythons or name != getattr(value, "__name__", "annotations")


def origin_of(value: object, importer: ModuleType) -> tuple[str, str] | None:
    """The other module whose text defines it, and its name there."""
    if isinstance(value, ModuleType):
        parent, _, name = value.__name__.rpartition(".")
        return ("." if parent == importer.__name__ else parent, name) if vars(value).get("__file__") else None
    if not callable(value) or not (isinstance(value, type) or inspect.isfunction(inspect.unwrap(value))):
        return None
    home, name = value.__module__, value.__name__
    is_elsewhere = home.startswith("tilec.") and home != importer.__name__
    text = inspect.getsource(sys.modules[home]) if is_elsewhere else ""
    return (home, name) if re.search(rf"^(def|class) {name}\b", text, re.MULTILINE) else None


def own_doc(value: object) -> str:
    """Not one that it has from Python's library, which differs between versions."""
    owners = value.__mro__ if isinstance(value, type) else [value]
    docs = (owner.__doc__ for owner in owners if owner.__module__.startswith("tilec.") and owner.__doc__)
    return inspect.cleandoc(next(docs, ""))


def is_scalar_type(value: object) -> bool:
    """It is declared as `Any`, since a plain number may be given wherever it is the annotation."""
    return isinstance(value, str) or (isinstance(value, type) and issubclass(value, int | float))


def docstring(text: str) -> str:
    text = text if "\n" in text else textwrap.fill(text, WIDTH - 10)
    escaped = re.sub(r'"(?="|\Z)', r'\\"', text.replace("\\", "\\\\"))
    return f'"""{escaped}\n"""' if "\n" in text else f'"""{escaped}"""'


def indent(text: str) -> str:
    return textwrap.indent(text, "    ")


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
