"""Random nests of branches, loops and jumps give what Python gives. The IR is interpreted, so this compiles nothing."""

import random
import runpy

import pytest

from tilec import ir
from tilec.frontend import Dialect, Function, Range, Stage, current


class Rolled(Dialect):
    builtins = {"range": lambda stop: Range(0, current().dialect.expr(stop))}  # noqa: RUF012


def random_block(rng, depth, in_loop):
    def value():
        return f"({rng.choice('abcx')} {rng.choice('+-^')} {rng.choice('abcx123')}) % 11"

    def test():
        simple = f"{value()} {rng.choice(['<', '>', '=='])} {rng.randrange(11)}"
        return rng.choice([simple, simple, simple, "True", "False", f"{simple} or x == 3", f"not {simple} and a"])

    def nested(in_loop):
        return ["    " + line for line in random_block(rng, depth - 1, in_loop)]

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["assign"] * 2 + ["if", "if", "else", "rolled", "unrolled", "while"] * bool(depth))
        name, counter = rng.choice("abc"), f"n{depth}"
        if kind == "assign":
            lines += [rng.choice([f"{name} = {value()}", f"{name} += 1", f"{name} = 7", "a, b = b, a"])]
        elif kind in ("if", "else"):
            lines += [f"if {test()}:", *nested(in_loop), *(["else:", *nested(in_loop)] if kind == "else" else [])]
        elif kind == "while":
            lines += [f"{counter} = 0", f"while {counter} < 3 and ({test()}):", f"    {counter} += 1", *nested(True)]
        else:
            iterable = f"range({value()} % 4)" if kind == "rolled" else "(1, 5)"
            lines += [f"for {rng.choice([name, counter])} in {iterable}:", *nested(True)]
    if depth < 3 and rng.random() < 0.35:
        lines += [rng.choice([f"return {value()} + 5000", *["break", "continue"] * 2 * in_loop])]
    return lines


def value_of(expr, memory):
    match expr:
        case ir.Const(value):
            return value
        case ir.Var():
            return memory[expr]
        case ir.Load(source):
            return memory[source.buffer]
        case ir.Call("and", (left, right)):
            return value_of(left, memory) and value_of(right, memory)
        case ir.Call("cast", (operand,)):
            return expr.dtype.convert(value_of(operand, memory))
    return ir.PRIMITIVES[expr.name].reference(*(value_of(arg, memory) for arg in expr.args))


def interpret(block, memory):
    for op in block:
        match op:
            case ir.Alloc(buffer):
                memory.pop(buffer, None)
            case ir.Let(var, value):
                memory[var] = value_of(value, memory)
            case ir.Store(target, value):
                memory[target.buffer] = value_of(value, memory)
            case ir.If(condition, then, otherwise):
                interpret(then if value_of(condition, memory) else otherwise, memory)
            case ir.For(var, start, stop, _, body):
                for index in range(value_of(start, memory), value_of(stop, memory)):
                    memory[var] = index
                    interpret(body, memory)
            case ir.While(condition, body):
                while value_of(condition, memory):
                    interpret(body, memory)


@pytest.mark.parametrize("batch", range(4))
def test_random_control_flow(batch, tmp_path):
    for seed in range(batch * 100, batch * 100 + 100):
        lines = ["a, b, c = x, 2, 3", *random_block(random.Random(seed), 3, False), "return a + 16 * b + 256 * c"]
        text = "def function(x):\n" + "".join(f"    {line}\n" for line in lines)
        (path := tmp_path / f"case{seed}.py").write_text(text)
        function, x = runpy.run_path(str(path))["function"], ir.Var("x")
        with Stage(Rolled()) as stage:
            result = stage.dialect.expr(stage.inline(Function.of(function), {"x": stage.dialect.wrap(x)}))
        ir.verify_block(block := (*stage.build.finish(), ir.Let(answer := ir.Var(), result)), [x])
        for given in range(8):
            interpret(block, memory := {x: given})
            assert memory[answer] == function(given), f"x = {given}\n{text}"
