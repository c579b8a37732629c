"""Control flow that is spelt with `with` or a call. It works in plain helper functions too, where `if` does not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import UNBOUND, Unavailable, current
from tilec.frontend.snapshot import same
from tilec.tilelang.language.builtins.debugging import device_assert
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.syntax.scoping import end_bindings
from tilec.tilelang.language.values.effects import anew, just_computed
from tilec.tilelang.language.values.scalars import truth
from tilec.tilelang.language.values.trace import builder, in_parallel, launch, trace
from tilec.tilelang.lowering.threads.exits import Exit

GROUP = "Control flow"


@contextmanager
def _conditional(what: str) -> Iterator[list[ir.Op]]:
    """Gather a body that may not run. A name that it rebinds would depend on that, so it can't be read afterwards."""
    frame = current().frame
    before = dict(frame.scope.names)
    frame.level += 1
    with builder().collect() as ops:
        yield ops
    frame.level -= 1
    names = frame.scope.names
    for name, held in names.items():
        if before.get(name, UNBOUND) is not UNBOUND and not same(before[name], held):
            hint = f"declare `{name} = T.alloc_var(dtype, init)`, or use Python's own statement"
            names[name] = Unavailable(f"`{name}` was rebound under {what}, which has ended", hint)
    end_bindings(names, before)


@builtin(GROUP, name="If")
@contextmanager
def branch(condition: Any) -> Iterator[None]:
    """A run-time branch, which holds a `with T.Then()` and perhaps a `with T.Else()`."""
    build, arms = builder(), dict[str, ir.Block]()
    test = build.let(truth(condition))
    trace().branches.append(arms)
    with build.collect() as strays:
        yield
    trace().branches.pop()
    if strays or "T.Then" not in arms:
        raise CompileError("the statements of a T.If must stand under `with T.Then()`, and then `with T.Else()`")
    build.emit(ir.If(test, arms["T.Then"], arms.get("T.Else", ())))


@contextmanager
def _arm(what: str, earlier: list[str]) -> Iterator[None]:
    branches = trace().branches
    if not branches or list(branches[-1]) != earlier:
        raise CompileError(f"{what} must {'follow a T.Then' if earlier else 'come first'} in a `with T.If(...)`")
    branches[-1][what] = ()
    branches.append({"": ()})  # which takes no arm
    with _conditional(what) as ops:
        yield
    branches.pop()
    branches[-1][what] = tuple(ops)


@builtin(GROUP, name="Then")
def then() -> Any:
    """What a T.If does where its condition holds."""
    return _arm("T.Then", [])


@builtin(GROUP, name="Else")
def otherwise() -> Any:
    """What a T.If does where its condition does not hold."""
    return _arm("T.Else", ["T.Then"])


@contextmanager
def repeated(what: str) -> Iterator[list[ir.Op]]:
    """Gather the body of a loop that Python knows nothing of."""
    outer = current().frame.loops
    with _conditional(what) as ops:
        yield ops
    flags = [label.flag for loop in outer for label in (loop.end, loop.next_iteration) if label and label.flag]
    if any(access.writes and access.view in flags for access in ir.accesses_in(tuple(ops))):
        raise CompileError(f"`break` and `continue` can't stand under {what}", hint="use Python's `for` or `while`")


@builtin(GROUP, name="While")
@contextmanager
def repeat(condition: Any) -> Iterator[None]:
    """A run-time loop. Its condition's elements, variables and calls are evaluated anew for each iteration."""
    build, parts = builder(), just_computed(first := truth(condition))
    parts, test = ir.rewrite((parts, first), lambda node: node.replace() if isinstance(node, ir.Load) else node)
    going = build.variable("going", test) if parts else None
    with repeated("T.While") as ops:
        yield
        if going is not None:
            build.store(going, anew(parts, test))
    build.emit(ir.While(test if going is None else going.load(), tuple(ops)))


@builtin(GROUP, name="Assert")
def assertion(condition: Any, message: Any = "", error_kind: str = "RuntimeError") -> Any:
    """`T.device_assert`, as a statement or a `with`."""
    device_assert(condition, message if isinstance(message, str) else "".join(message))
    return nullcontext()


@builtin(GROUP)
def continue_loop(span: Any = None) -> NoReturn:
    """The same as `continue`."""
    trace()
    current().frame.continue_loop()


@builtin(GROUP)
def thread_return(span: Any = None) -> None:
    """End the thread that runs this. Later barriers do not wait for it."""
    launch("T.thread_return")
    if in_parallel():
        message = "T.thread_return can't stand inside T.Parallel, whose iterations have no set thread or order"
        raise CompileError(message, hint="use `continue` to skip the rest of an iteration")
    builder().emit(Exit())
