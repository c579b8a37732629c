"""Every decision that the front end leaves to a dialect.

The defaults give Python's meaning to scalars: a name that a run-time loop or branch assigns moves into a mutable
variable, and keeps its value afterwards. Operators are named as in Python's `operator` module, less the underscore.

A name *holds* something, which is not always what reading it gives: a name that holds a `Storage` is loaded by each
read, and stored to by each assignment.
"""

from __future__ import annotations

import ast
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from tilec import ir
from tilec.frontend.context import active
from tilec.frontend.scope import UNBOUND, Unavailable
from tilec.frontend.values import Value, is_number, is_scalar, known

PRIMITIVE_OF = {
    "truediv": "div", "mod": "floormod", "and": "bitand", "or": "bitor", "xor": "bitxor",
    "lshift": "shl", "rshift": "shr",
}  # fmt: skip


class Storage(ABC):
    """Mutable memory behind a name."""

    @abstractmethod
    def load(self) -> Any: ...

    @abstractmethod
    def store(self, value: Any) -> None: ...


@dataclass(eq=False)
class Variable(Storage):
    """One scalar."""

    place: ir.View
    dialect: Dialect

    def load(self) -> Any:
        return self.dialect.wrap(self.place.load())

    def store(self, value: Any) -> None:
        active().build.store(self.place, self.dialect.convert(value, self.place.dtype))


@dataclass(eq=False)
class Arm:
    """One way to reach the end of a run-time branch or loop, and what a name holds on that way."""

    ops: list[ir.Op]
    held: Any  # UNBOUND if nothing
    changed: bool = True

    def resumed(self) -> AbstractContextManager[None]:
        """Emit at the end of this arm."""
        return active().emitting_into(self.ops)


class Loop(ABC):
    """What a `for` iterates at run time. Its body is evaluated once."""

    ordered: ClassVar[bool] = True  # its iterations follow one another, so `break` and `return` make sense

    @abstractmethod
    def open(self, names: Sequence[str]) -> AbstractContextManager[Any]:
        """Emit the loop around what the context emits. Give its variable, or any value, for targets of these names."""


@dataclass
class Range(Loop):
    start: ir.Operand
    stop: ir.Operand
    step: ir.Operand = 1

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with active().build.loop(self.stop, names[0] if names else "i", start=self.start, step=self.step) as var:
            yield var


class Dialect:
    builtins: Mapping[str, Any] = {}  # stand-ins for Python's own: `range`, `min`, `print`...
    early_return = True  # `return` may stand under run-time control flow
    targets_shadow = False  # the target of a `for` is always a new binding, and never a store to what its name holds
    endless_loops = True  # the condition of a `while` may be constantly true
    logic_picks_operands = False  # `a or b` gives `a` or `b`, as in Python, and not just a truth value
    checks_assertions = True  # otherwise `assert` is skipped, as under `python -O`

    # Scalars.

    def wrap(self, expr: ir.Expr) -> Any:
        return Value(expr, self)

    def expr(self, value: Any) -> ir.Expr:
        """A scalar as IR. This decides the types of literals."""
        if not is_scalar(value):
            raise TypeError(f"expected a scalar, but got {self.describe(value)}")
        return value.expr if isinstance(value, Value) else ir.const(value)

    def convert(self, value: Any, dtype: ir.DType) -> ir.Expr:
        """A scalar that is being stored as `dtype`."""
        return ir.cast(known(value) if is_number(value) else self.expr(value), dtype)

    def unify(self, name: str, operands: Sequence[Any]) -> list[ir.Expr]:
        """The operands of an operator, brought to one type. By default floats win, and then the wider."""
        dtypes = [self.expr(operand).dtype for operand in operands]
        dtype = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.size, dtype.kind != "bool", dtype.kind == "uint"))
        return [self.convert(operand, dtype) for operand in operands]

    def scalar_operation(self, name: str, *operands: Any) -> Any:
        """An operator on scalars, of which at least one is a `Value`."""
        if name == "pos":
            return operands[0]
        args, primitive = self.unify(name, operands), PRIMITIVE_OF.get(name, name)
        if args[0].dtype.kind not in ir.PRIMITIVES[primitive].kinds:
            raise TypeError(f"`{name}` is not defined for {args[0].dtype}")
        return self.wrap(ir.call(primitive, *args))

    def is_same(self, left: Any, right: Any) -> bool:
        """`left is right`, which is decided while compiling."""
        return left is right

    def condition(self, value: Any) -> bool | ir.Expr:
        """The truth of a value: a bool makes the `if`, `and` or `or` that asks a compile-time one."""
        if not isinstance(value, Value):
            return bool(value)
        test = value.expr if value.expr.dtype is ir.boolean else ir.call("ne", value.expr, ir.cast(0, value.expr.dtype))
        return bool(test.value) if isinstance(test, ir.Const) else test

    def select(self, condition: ir.Expr, if_true: Any, if_false: Any) -> Any:
        if isinstance(if_true, tuple) and isinstance(if_false, tuple) and len(if_true) == len(if_false):
            return tuple(self.select(condition, *pair) for pair in zip(if_true, if_false, strict=True))
        return self.wrap(ir.select(condition, *self.unify("select", (if_true, if_false))))

    def describe(self, value: Any) -> str:
        """What kind of thing a value is, for error messages."""
        return f"a {value.expr.dtype}" if isinstance(value, Value) else f"a {type(value).__name__}"

    # Expressions on anything. With `place`, the result is about to be stored through: it is `a[i]` in `a[i].x = v`.

    def operate(self, name: str, *operands: Any) -> Any:
        """Every operator that a kernel's own text applies, even to Python numbers."""
        return getattr(operator, f"__{name}__")(*operands)

    def operate_in_place(self, name: str, target: Any, value: Any) -> Any:
        """The value that `target op= value` assigns."""
        if hasattr(type(target), f"__i{name}__"):
            return getattr(operator, f"__i{name}__")(target, value)
        return self.operate(name, target, value)

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return callee(*args, **kwargs)

    def changed_parameters(self, callee: Any) -> Collection[int | str]:
        """The positions and names of the arguments that a callee stores to, which are then given as places."""
        return ()

    def is_read_in_part(self, held: Any) -> bool:
        """Whether `name.a[i]` goes by way of places, so that the rest of what the name holds is not loaded."""
        return False

    def is_new_function(self, result: Any) -> bool:
        """Whether plain Python has just made a function for the kernel to call, and can have emitted nothing."""
        return False

    def evaluating_arguments(self, callee: Any) -> AbstractContextManager[Any]:
        """Surrounds the evaluation of a call's arguments, for a builtin within which other rules hold."""
        return nullcontext()

    def get_item(self, container: Any, index: Any, place: bool = False) -> Any:
        return container[index]

    def set_item(self, container: Any, index: Any, value: Any) -> None:
        container[index] = value

    def check_operand(self, container: Any, emitted: ir.Block) -> None:
        """In `container[index] op= f()`, the ops of `f` come before the element is read, where Python's come after."""

    def update_item(self, container: Any, index: Any, name: str, value: Any) -> None:
        """`container[index] op= value`."""
        self.set_item(container, index, self.operate_in_place(name, self.get_item(container, index), value))

    def get_attribute(self, owner: Any, attribute: str, place: bool = False) -> Any:
        return getattr(owner, attribute)

    def set_attribute(self, owner: Any, attribute: str, value: Any) -> None:
        setattr(owner, attribute, value)

    def update_attribute(self, owner: Any, attribute: str, name: str, value: Any) -> None:
        self.set_attribute(owner, attribute, self.operate_in_place(name, self.get_attribute(owner, attribute), value))

    def unpack(self, value: Any, count: int) -> Iterable[Any]:
        """The items of a value that is assigned to `count` targets."""
        return itertools.islice(value, count + 1)

    # Names.

    def read(self, held: Any, place: bool = False) -> Any:
        return held.load() if isinstance(held, Storage) else held

    def note_read(self, name: str, held: Any) -> None:
        """A name has been looked up, even one that is `Unavailable`."""

    def bind(self, name: str, value: Any, held: Any) -> Any:
        """What a name holds after `name = value`. The target of a `with` counts as UNBOUND before."""
        if isinstance(held, Storage):
            held.store(value)
            return held
        return self.settle(value, name)

    def settle(self, value: Any, name: str = "") -> Any:
        """The value as it is now, whatever is stored later."""
        if type(value) is tuple:
            return tuple(self.settle(item) for item in value)
        if not isinstance(value, Value):
            return value
        expr = active().build.let(value.expr, name)
        if isinstance(expr, ir.Var) and not expr.name:
            expr.name = name
        return self.wrap(expr)

    def annotate(self, name: str, annotation: Any, held: Any) -> Any:
        """What a name holds after the bare statement `name: annotation`."""
        return held

    def storage(self, name: str, like: Any) -> Storage | None:
        """Allocate memory for values of the same type as `like`, if there is such a thing. Don't read `like`."""
        if not is_scalar(like):
            return None
        return Variable(active().build.alloc(name, self.expr(like).dtype, (), ir.Scope.LOCAL)[()], self)

    # Run-time control flow. The hooks see only names that may be read again, and emit before the loop or branch.

    def iterate(self, iterable: Any, node: ast.For) -> Loop | Iterable[Any]:
        """A `Loop` stays rolled; anything else is unrolled."""
        return iterable  # type: ignore[no-any-return]

    def controlling(self, node: ast.AST, loop: Loop | None = None) -> AbstractContextManager[Any]:
        """Surrounds each loop, and each branch or expression that a run-time value decides, until its ways meet."""
        return nullcontext()

    def start_iteration(self) -> None:
        """Emit at the start of the innermost loop's body."""

    def finish_iteration(self, is_last: bool) -> None:
        """Emit at the end of that body, and before each `continue` or, with `is_last`, each `break`."""

    def before_statement(self) -> None: ...

    def after_statement(self) -> None: ...

    def carry(self, name: str, held: Any, *, rebound: bool, loop: bool) -> Any:
        """What a name holds on entering a loop or branch that assigns it (`rebound`), or stores through it."""
        storage = self.storage(name, held) if rebound and not isinstance(held, Storage) else None
        if storage is None:
            return held
        storage.store(held)
        return storage

    def merge(self, name: str, arms: Sequence[Arm]) -> Any:
        """What a name holds after a loop or branch that changed what it holds. A loop's first arm skips it."""
        if missing := [arm.held for arm in arms if isinstance(arm.held, Unavailable)]:
            return missing[0]
        bound = [arm for arm in arms if arm.held is not UNBOUND]
        values = []
        for arm in bound:
            with arm.resumed():
                values.append(self.read(arm.held))
        storage = self.storage(name, values[0]) if values else None
        if storage is None:
            return Unavailable(f"what `{name}` holds here depends on run-time control flow, and can't be stored")
        for arm, value in zip(bound, values, strict=True):
            with arm.resumed():
                storage.store(value)
        return storage

    def default_result(self, storage: Any) -> Any:
        """What a function gives if it ends with no `return`, though another path has one. With None it may not."""
        return None

    def assertion(self, condition: ir.Expr, message: Any) -> None:
        """An `assert` on a run-time value."""
        build = active().build
        with build.when(ir.call("not", condition)):
            where = f"{build.location.file.rpartition('/')[2]}:{build.location.line}: " if build.location else ""
            text = f"{where}assertion failed" + (f": {message}" if message else "")
            build.emit(ir.Print(text.replace("%", "%%") + "\n"))
            build.intrinsic("tc::trap")
