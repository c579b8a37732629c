"""The manifest's names and expressions in C. The `tc2_` helpers are in `templates/header_runtime.h`.

["//", ["+", "n", 63], 64]    =>    tc2_div(&call, (n_ + 63), 64)
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tilec.runtime.dtypes import ITEMSIZES, NARROW_FLOATS
from tilec.runtime.manifest.expressions import Expression
from tilec.runtime.torch_library.signatures import ascii_name

_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "pointer": "uint64_t"}
_CHECKED = {"*": "tc2_mul", "//": "tc2_div", "%": "tc2_mod"}
_HELPERS = ("min", "max", "within")
_SPELLINGS = {"and": "&&", "or": "||"}


def c_type(dtype: str) -> str:
    if dtype in NARROW_FLOATS:
        return f"uint{8 * ITEMSIZES[dtype]}_t"
    return _TYPES.get(dtype, f"{dtype}_t")


def c_string(text: str) -> str:
    return json.dumps(text.encode("ascii", "backslashreplace").decode()).replace("??", "?\\?")


class Names:
    """Gives each thing a C name of its own."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}

    def __len__(self) -> int:
        return len(self._names)

    def of(self, thing: Hashable, wish: str) -> str:
        if thing not in self._names:
            name = ascii_name(wish)
            while name in self._names.values():
                name += "_"
            self._names[thing] = name
        return self._names[thing]


@dataclass
class CScope:
    """The C text for each symbol and array. Local names end in `_`, which keeps them clear of keywords and macros."""

    names: Names = field(default_factory=Names)
    symbols: dict[str, str] = field(default_factory=dict)
    scalar_types: dict[str, str] = field(default_factory=dict)  # of the symbols that are scalar arguments
    tables: list[str] = field(default_factory=list)  # declarations that must precede the text given so far

    def copy(self) -> CScope:
        return CScope(self.names, dict(self.symbols), self.scalar_types)

    def param(self, name: str) -> str:
        return self.names.of(("param", name), f"{name}_")

    def array(self, name: str) -> str:
        return self.names.of(("array", name), f"{name}_view")

    def text(self, expression: Expression) -> str:
        match expression:
            case str():
                is_integer = "float" not in self.scalar_types.get(expression, "float")
                return "(int64_t)" * is_integer + self.symbols[expression]
            case bool():
                return str(int(expression))
            case int() | float():
                return "INT64_MIN" if expression == -(2**63) else repr(min(expression, 2**63 - 1))
            case ["sm_count"]:
                return "call.sm_count"
            case ["address", name]:
                return f"(int64_t){self.array(name)}.address"
            case ["given", name]:
                return f"({self.array(name)}.address != 0)"
            case ["shape", name, axis]:
                return f"{self.array(name)}.shape[{axis}]"
            case ["stride", name, axis]:
                return f"{self.array(name)}.strides[{axis}]"
            case ["span", name]:
                return f"tc2_span(&{self.array(name)})"
            case ["apart", groups, written]:
                return self._apart(groups, written)
        operator, operands = expression[0], [self.text(operand) for operand in expression[1:]]
        if operator == "if":
            return "({} ? {} : {})".format(*operands)
        if operator == "not":
            return f"(!{operands[0]})"
        if operator == "<<":
            operator, operands = "*", [operands[0], f"((int64_t)1 << tc2_min({operands[1]}, 62))"]
        if operator in _CHECKED:
            return f"{_CHECKED[operator]}(&call, {', '.join(operands)})"
        if operator in _HELPERS:
            return f"tc2_{operator}({', '.join(operands)})"
        return f"({operands[0]} {_SPELLINGS.get(operator, operator)} {operands[1]})"

    def take_tables(self) -> list[str]:
        tables, self.tables = self.tables, []
        return tables

    def _apart(self, groups: Sequence[Sequence[str]], written: Sequence[str]) -> str:
        regions = [
            f"  {{&{self.array(name)}, {c_string(name)}, {group}, {int(name in written)}}},"
            for group, names in enumerate(groups)
            for name in names
        ]
        if not regions:
            return "1"
        table = self.names.of(object(), f"regions{len(self.names)}")
        self.tables += [f"tc2_region {table}[] = {{", *regions, "};"]
        return f"tc2_apart(&call, {table}, {len(regions)})"
