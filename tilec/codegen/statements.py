"""Thread ops as C++ statements, each under a comment that quotes the Python it came from."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator

from tilec import ir
from tilec.codegen.expressions import CONDITIONAL, Expressions, string_literal
from tilec.codegen.names import Names
from tilec.diagnostics import InternalError, Location

COMPOUND = {"add": "+=", "sub": "-=", "mul": "*="}
LONGEST_QUOTE, LONGEST_LINE = 100, 118
BREAKS = "*-+&|:?=,;"  # the characters after which a line is best broken, the best last


class Statements:
    def __init__(self, names: Names, has_mma: bool) -> None:
        self.names, self.text = names, Expressions(names, has_mma)
        self.offsets: dict[str, ir.Buffer] = {}  # the shared tiles, by their names in the map of shared memory
        self._offset_names = Names()
        self._offset_names.declare(None, "smem")  # a member can't have the name of its struct
        self.quoted: tuple[str, int] | None = None
        self.files: dict[str, str] = {}  # each quoted file's path, by its base name

    def block(self, block: ir.Block) -> Iterator[str]:
        position = 0
        while position < len(block):
            op, following = block[position], block[position + 1 : position + 2]
            initial = _initial_value(op, following)
            if not (initial is None and _is_bare_declaration(op, following)) and (quote := self._quote(op.location)):
                yield from ["", quote] if position else [quote]
            if initial is not None:
                assert isinstance(op, ir.Alloc)
                value = self.text(initial)
                yield f"{op.buffer.dtype.cuda} {self.names.declare(op.buffer, op.buffer.name)} = {value};"
                position += 1
            else:
                yield from self._op(op)
            position += 1

    def _quote(self, location: Location | None) -> str | None:
        if location is None or (location.file, location.line) == self.quoted:
            return None
        self.quoted, name = (location.file, location.line), os.path.basename(location.file)
        self.files[name] = location.file
        return quoted(location)

    def _braced(self, block: ir.Block) -> list[str]:
        with self.names.block():
            return [f"  {line}" if line and not line.startswith("#") else line for line in self.block(block)]

    def _op(self, op: ir.Op) -> Iterator[str]:
        text = self.text
        match op:
            case ir.Alloc():
                yield self._declaration(op)
            case ir.Declare(declared, cuda_type, args):
                name = self.names.declare(declared, vars(declared)["name"])
                yield f"{cuda_type}{text.template(op.template)} {text.call(name, args) if args else name};"
            case ir.Let(var, value):
                yield self._define(var, text(value))
            case ir.Store(target, ir.Call(name, (ir.Load(source), value))) if source == target and _is_compound(
                name, value
            ):
                yield f"{text.element(target)} {COMPOUND[name]} {text(value)};"
            case ir.Store(target, value):
                yield f"{text.element(target)} = {text(value)};"
            case ir.Atomic(kind, target, values, result):
                yield self._define(result, text.call(f"tc::atomic_{kind}", (ir.Address(target), *values)))
            case ir.Intrinsic(function, args, result):
                yield self._define(result, text.call(function + text.template(op.template), args))
            case ir.Print(format, values):
                yield f"tc::print({', '.join([string_literal(format), *map(text, values)])});"
            case ir.If():
                yield from self._if(op)
            case ir.For():
                with self.names.block():
                    yield from self._for(op)
            case ir.While(condition, body):
                yield from (f"while ({text(condition)}) {{", *self._braced(body), "}")
            case _:
                raise InternalError(f"{type(op).__name__} was not lowered", op.location)

    def _declaration(self, op: ir.Alloc) -> str:
        """Hints: `comment`; and `stages`, the constant that names a shared tile's first extent."""
        buffer = op.buffer
        name = self.names.declare(buffer, buffer.name)
        if buffer.scope is ir.Scope.LOCAL:
            aligned = "alignas(16) " * (buffer.is_pinned and bool(buffer.shape))  # a function may take it for vectors
            return f"{aligned}{buffer.dtype.cuda} {name}{''.join(f'[{extent}]' for extent in buffer.shape)};{_note(op)}"
        kind, numbers = "SharedTile", list(buffer.shape)
        if "stages" in op.annotations:
            numbers[0] = op.annotations["stages"]
        if buffer.swizzle:
            kind, numbers = "SwizzledTile", [f"/*swizzle*/ {buffer.swizzle}", *numbers]
        elif buffer.gap:
            kind, numbers = "PaddedTile", [f"/*gap*/ {buffer.gap}", *numbers[:-1], buffer.shape[-1] - buffer.gap]
        self.offsets[offset := self._offset_names.declare(buffer, buffer.name)] = buffer
        template, label = self.text.template([buffer.dtype, *numbers]), string_literal(buffer.name or name)
        return f"const tc::{kind}{template} {name}(smem::{offset}, {label});"

    def _define(self, var: ir.Var | None, value: str) -> str:
        return f"{value};" if var is None else f"const {var.dtype.cuda} {self.names.declare(var, var.name)} = {value};"

    def _if(self, op: ir.If) -> Iterator[str]:
        """Hints: `comment`, and `otherwise` for a comment on the other branch."""
        note = _note(op)
        heading, then = f"if ({self.text(op.condition)})", self._braced(op.then)
        if not op.otherwise and not note:
            yield from _compact(heading, then)
            return
        yield from (f"{heading} {{{note}", *then)
        if op.otherwise:
            self.quoted = None if note else self.quoted
            yield from ("} else {" + _note(op, "otherwise"), *self._braced(op.otherwise))
        yield "}"

    def _for(self, op: ir.For) -> Iterator[str]:
        start, step = self.text(op.start), ir.constant_of(op.step)
        name = self.names.declare(op.var, op.var.name)
        declarations = [f"{name} = {start}"]

        def evaluated_once(bound: ir.Expr, role: str) -> str:
            if isinstance(bound, ir.Const | ir.Var | ir.Apply):
                return self.text(bound, CONDITIONAL + 1)
            value, once = self.text(bound), self.names.declare(object(), f"{name}_{role}")
            declarations.append(f"{once} = {value}")
            return once

        stop, stride = evaluated_once(op.stop, "end"), evaluated_once(op.step, "step")
        if step is None and not op.independent:
            test = f"{stride} > 0 ? {name} < {stop} : {stride} < 0 && {name} > {stop}"
        else:
            test = f"{name} {'>' if step is not None and step < 0 else '<'} {stop}"
        advance = {1: f"++{name}", -1: f"--{name}"}.get(step, f"{name} += {stride}")
        if (unroll := op.annotations.get("unroll")) is not None:
            yield "#pragma unroll" + ("" if unroll is True else f" {max(1, unroll)}")
        heading = f"for ({op.var.dtype.cuda} {', '.join(declarations)}; {test}; {advance})"
        yield from _compact(heading, self._braced(op.body))


def quoted(location: Location) -> str:
    return comment(f"{os.path.basename(location.file)}:{location.line}: {location.text.strip()[:LONGEST_QUOTE]}")


def comment(text: str) -> str:
    """One line that can't end early, or swallow the next."""
    return "// " + "".join(char if char.isprintable() else " " for char in text).rstrip("\\?/ ")


def _note(op: ir.Op, hint: str = "comment") -> str:
    return f"  {comment(op.annotations[hint])}" if op.annotations.get(hint) else ""


def wrapped(line: str) -> Iterator[str]:
    """Break a long line of code in its outermost brackets, and there after the operator that binds least."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    while len(line) > LONGEST_LINE and '"' not in line and "//" not in line:
        depths = list(itertools.accumulate((char in "([") - (char in ")]") for char in line[:LONGEST_LINE]))
        spaces = (at for at in range((len(indent) + LONGEST_LINE) // 2, LONGEST_LINE) if line[at] == " ")
        if (at := max(spaces, key=lambda at: (-depths[at], BREAKS.find(line[at - 1]), at), default=None)) is None:
            break
        yield line[:at]
        line = indent + line[at + 1 :]
    yield line


def _compact(heading: str, body: list[str]) -> list[str]:
    is_short = len(body) == 1 and len(heading) + len(body[0]) <= 100 and body[0].endswith(";")
    if is_short and not body[0].lstrip().startswith(("const ", "if ", "for ", "//")):
        return [f"{heading} {body[0].strip()}"]
    return [f"{heading} {{", *body, "}"]


def _is_compound(name: str, value: ir.Expr) -> bool:
    return name in COMPOUND and value.dtype.size >= 4


def _is_bare_declaration(op: ir.Op, following: ir.Block) -> bool:
    """Whether its line of Python only declares registers, so that a quote would say the same twice."""
    is_local = isinstance(op, ir.Alloc) and op.buffer.scope is ir.Scope.LOCAL
    return is_local and all(other.location != op.location for other in following)


def _initial_value(op: ir.Op, following: ir.Block) -> ir.Expr | None:
    """`float s; s = 0.0f;` reads better as one statement."""
    match op, following:
        case ir.Alloc(ir.Buffer(shape=(), scope=ir.Scope.LOCAL) as variable), (ir.Store(target, value) as store,):
            if target.buffer is variable and sum(access.buffer is variable for access in store.accesses()) == 1:
                return value
    return None
