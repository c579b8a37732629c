"""What writing random scalar code takes in either dialect: integers of every width, names, and control flow.

Thread or iteration `me` stores only to element `me` of an array. A variable is stored when its scope ends.
"""

import contextlib
from typing import NamedTuple

from typed import INTEGERS, limits

from authors.tiles import Writer, listed

TABLE = 7  # elements


class Variable(NamedTuple):
    name: str
    type: object
    is_mutable: bool = False


def bits(dtype):
    return int(dtype.strip("uintfloa"))


class ScalarAuthor(Writer):
    """A dialect adds `PREFIX`, `STATEMENTS`, `cast`, `choice`, `declare`, `array`, `input`, `operand` and `helper`."""

    def __init__(self, rng):
        super().__init__(rng)
        self.integers = ["int32", *rng.sample(INTEGERS, 2)]
        self.floats = [self.pick(["float32"] * 3 + ["float64", "float16"])]
        self.types = self.integers + self.floats
        self.arguments, self.annotations = {"n": self.pick([0, 1, 2, 3, 5])}, {"n": f"{self.PREFIX}.int32"}
        self.variables, self.counters, self.arrays, self.preamble = [], [], {}, []
        self.me, self.in_helper, self.has_state = "me", False, True

    def parameter(self, stem, annotation, shape=None):
        name = self.name(stem)
        self.arguments[name], self.annotations[name] = shape, annotation
        return name

    def shared_array(self, stem, type, shape):
        if (stem, type) not in self.arrays:
            self.arrays[stem, type] = self.array(stem, type, shape)
        return self.arrays[stem, type]

    def signature(self):
        return f"def kernel({listed(f'{name}: {annotation}' for name, annotation in self.annotations.items())}):"

    @contextlib.contextmanager
    def block(self, heading, counter=None):
        self.say(heading)
        self.depth += 1
        variables, counters, length = len(self.variables), len(self.counters), len(self.lines)
        self.counters += [counter] * bool(counter)
        yield
        self.finish(variables)
        if len(self.lines) == length:
            self.say("pass")
        del self.counters[counters:]
        self.depth -= 1

    def finish(self, first=0):
        for variable in self.variables[first:] * (not self.in_helper):
            self.store(variable.type, variable.name)
        del self.variables[first:]

    def allows(self, statement):
        if self.in_helper and statement in ("store", "update_state", "add_up", "hold_loads"):
            return False
        return self.depth < self.DEEPEST or not statement.endswith(("loop", "branch"))

    # Expressions.

    def literal(self, dtype):
        if "float" in dtype:
            return self.pick(["2.0", "-1.0", "3.0", "1.0"])
        low, high = limits(dtype)
        power = 1 << self.rng.randrange(bits(dtype) - 1)
        value = self.pick([1, 2, 3, 7, 15, 100, power, power, power - 1, high, high // 3, high // 16 * 15 + 15])
        return str(-value if low and self.chance(0.2) else value)

    def constant(self, dtype):
        return f"{self.PREFIX}.{dtype}({self.literal(dtype)})"

    def small(self):
        """An int32 whose range the compiler knows, or one that is small all the same."""
        return self.pick([self.me] * 3 + ["n"] + self.counters * 3)

    def within(self, extent, depth=1):
        value = self.expression("int32", depth)
        return self.pick([f"({value} % {extent} + {extent}) % {extent}", f"({value} & 1023) % {extent}"])

    def places(self, type):
        return [variable.name for variable in self.variables if variable.type == type]

    def state(self, type):
        return f"{self.shared_array('s', type, (self.points, 2))}[{self.me}, {self.pick(['0', '1', 'n % 2'])}]"

    def leaf(self, type):
        if (known := self.places(type)) and self.chance(0.9 if self.in_helper else 0.5):
            return self.pick(known)
        if self.in_helper:
            return self.constant(type)
        if isinstance(type, str) and self.chance(0.5 if type == "int32" else 0.15):
            return self.cast(self.small() if "int" in type else f"{self.small()} % 3", "int32", type)
        if self.chance(0.15):
            return f"{self.shared_array('table', type, (TABLE,))}[{self.within(TABLE, 2)}]"
        return self.state(type) if self.has_state and self.chance(0.2) else self.input(type)

    def expression(self, type, depth=2):
        if depth <= 0 or self.chance(0.1):
            return self.leaf(type)
        if self.chance(0.1):
            return self.choice(self.condition(depth - 1), *(self.expression(type, depth - 1) for _ in range(2)))
        if self.chance(0.06) and not self.in_helper:
            return self.call(type)
        return self.compound(type, depth - 1)

    def compound(self, dtype, depth):
        return self.floating(dtype, depth) if "float" in dtype else self.integer(dtype, depth)

    def floating(self, dtype, depth):
        if self.chance(0.2):
            source = self.pick(self.integers)
            return self.cast(f"({self.expression(source, depth)} % {self.PREFIX}.{source}(5))", source, dtype)
        other = self.expression(dtype, depth) if self.chance(0.7) else self.constant(dtype)
        return f"({self.expression(dtype, depth)} {self.pick('+-*')} {other})"

    def integer(self, dtype, depth):
        form = self.rng.randrange(14)
        if form == 0:
            source = self.pick(self.integers + self.floats * (dtype in ("int32", "int64")))
            return self.cast(self.expression(source, depth), source, dtype)
        a, shift = self.expression(dtype, depth), self.rng.randrange(bits(dtype))
        match form:
            case 1 | 2:
                return f"({a} {self.pick('++--**&|^')} {self.expression(dtype, depth)})"
            case 3:
                divisor = self.pick([2, 3, 4, 7, 16, 100, *[-3, -4] * (dtype[0] == "i")])
                return f"({a} {self.pick(self.DIVISIONS)} {self.operand(divisor, dtype)})"
            case 4:
                return f"({a} {self.pick(self.DIVISIONS)} ({self.expression(dtype, depth)} & 7 | 1))"
            case 5 | 6:
                pair = [a, self.operand(self.literal(dtype), dtype)][:: self.pick([1, 1, -1])]
                return f"({pair[0]} {self.pick('+-**')} {pair[1]})"
            case 7:
                pair = [a, self.literal(dtype)][:: self.pick([1, 1, -1])]
                return f"({pair[0]} {self.pick('&&|^')} {pair[1]})"
            case 8:
                return f"({a} {self.pick(['<<', '>>'])} {shift})"
            case 9:
                return f"({a} << {shift} >> {self.pick([shift, self.rng.randrange(bits(dtype))])})"
            case 10:
                return f"({a} {self.pick(['<<', '>>'])} ({self.expression(dtype, depth)} & {bits(dtype) - 1}))"
            case 11:  # these cancel unless they overflow
                factor = self.operand(self.pick([1 << shift >> 1 or 3, (1 << shift >> 1) + 1, 6]), dtype)
                return f"({a} * {factor} {self.pick(self.DIVISIONS)} {self.pick([factor, self.operand(3, dtype)])})"
            case 12:
                return f"{self.PREFIX}.{self.pick(['min', 'max'])}({a}, {self.expression(dtype, depth)})"
        return self.pick([f"(~{a})", *[f"(-{a})", f"{self.PREFIX}.abs({a})"] * (dtype[0] == "i")])

    def condition(self, depth=1):
        if depth and self.chance(0.25):
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"({a} or not {b})"])
        if not self.in_helper and self.chance(0.25):
            return f"({self.small()} % {self.pick([2, 3])} {self.pick(['==', '!='])} 0)"
        dtype, relation = self.pick(self.integers + self.floats), self.pick(["<", "<=", ">", ">=", "==", "!="])
        a = self.expression(dtype, depth)
        if "int" in dtype and self.chance(0.2):
            return f"({a} + {self.operand(self.literal(dtype), dtype)} {relation} {a})"
        return f"({a} {relation} {self.expression(dtype, depth) if self.chance(0.6) else self.pick('012')})"

    def call(self, type):
        """A call of a new helper."""
        name, types = self.name("helper"), [type, self.pick(self.types)]
        outer = self.lines, self.depth, self.variables, self.counters
        self.variables = [Variable(self.name("p"), each, self.PREFIX == "wp") for each in types]
        self.lines, self.depth, self.counters, self.in_helper = [], 1, [], True
        heading = self.helper(name, type)
        self.preamble += [*heading, *self.lines, "", ""]
        (self.lines, self.depth, self.variables, self.counters), self.in_helper = outer, False
        return f"{name}({listed(self.expression(each, 1) for each in types)})"

    # Statements.

    def store(self, type=None, value=None):
        type = type or self.pick(self.types)
        self.say(f"{self.array('y', type, (self.points,))}[{self.me}] = {value or self.expression(type, 3)}")

    def update_state(self):
        if not self.has_state:
            return self.store()
        type = self.pick(self.types)
        self.say(f"{self.state(type)} = {self.expression(type)}")

    def define(self):
        type = self.pick(self.types)
        self.variables.append(self.declare(type, self.expression(type)))
        return self.variables[-1]

    def mutable(self):
        known = [variable for variable in self.variables if variable.is_mutable]
        return self.pick(known) if known and self.chance(0.9) else self.define()

    def change(self, place, type):
        signs = ["", "", "+", "-", *["*", "&", "|", "^"] * ("int" in type)] if isinstance(type, str) else [""]
        self.say(f"{place} {self.pick(signs)}= {self.expression(type)}")

    def rebind(self):
        variable = self.mutable()
        others = [other for other in self.variables if other[1:] == variable[1:] and other is not variable]
        if others and self.chance(0.4):
            a, b = variable.name, self.pick(others).name
            self.say(f"{a}, {b} = {b}, {self.pick([a, self.expression(variable.type, 1)])}")
        else:
            self.change(variable.name, variable.type)

    def branch(self):
        self.mutable()
        for heading in ["if", *self.pick([[], [], ["else"], ["elif"], ["elif", "else"]])]:
            with self.block("else:" if heading == "else" else f"{heading} {self.condition()}:"):
                self.statements(1, 2)

    def trips(self):
        return self.pick(["2", "3", self.within(4), *["n", f"{self.me} % 4"] * (not self.in_helper)])

    def jump(self, keywords):
        if self.chance(0.3):
            with self.block(f"if {self.condition()}:"):
                self.say(self.pick(keywords))

    def loop(self):
        self.mutable()
        counter, trips = self.name("k"), self.trips()
        bounds = self.pick([trips] * 4 + [f"1, {trips}", f"0, {trips}, 2", f"{trips}, 0, -1"])
        with self.block(f"for {counter} in range({bounds}):", counter):
            self.statements(0, 1)
            self.jump(["break", "continue"])
            self.statements(1, 2)

    def while_loop(self):
        self.mutable()
        counter = self.declare("int32", self.trips(), is_counter=True).name
        with self.block(f"while {counter} > 0{self.pick(['', '', f' and {self.condition(0)}'])}:", counter):
            self.say(f"{counter} -= 1")
            self.jump(["break", "continue"])
            self.statements(1, 2)
