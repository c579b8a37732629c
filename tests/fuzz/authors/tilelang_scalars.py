"""Random scalar code in TileLang's dialect, where it must mean what it does in Python."""

from typing import ClassVar

from authors.scalars import ScalarAuthor, Variable, bits
from authors.tiles import listed

EXCHANGE = ["def exchange(tensor, row, column, value):", "    kept = tensor[row, column]"]
EXCHANGE += ["    tensor[row, column] = value", "    return kept", "", ""]


class TileLangScalarAuthor(ScalarAuthor):
    PREFIX, DIVISIONS, DEEPEST = "T", ("//", "%"), 4
    STATEMENTS: ClassVar = {
        **{"define": 2, "rebind": 4, "store": 3, "update_state": 1.5, "hold_loads": 1.5, "carrying_loop": 1},
        **{"branch": 2, "loop": 2, "while_loop": 0.7},
    }

    def __init__(self, rng):
        super().__init__(rng)
        self.blocks, self.width = self.pick([1, 1, 2, 3]), self.pick([1, 2, 3, 5, 12, 33])
        self.threads, self.form = self.pick([1, 7, 32, 64, 128]), self.pick(["parallel"] * 3 + ["threads", "blocks"])
        if self.form == "threads":
            self.threads = self.width
        elif self.form == "blocks":
            self.blocks, self.width, self.has_state = self.width, 1, self.threads == 1
        self.points = max(1, self.blocks * self.width - self.pick([0, 0, 1]))
        self.is_daring = self.chance(0.4)  # whether it rebinds plain names under control flow, which may be refused

    def cast(self, value, source, dtype):
        return value if source == dtype else self.pick([f'T.cast({value}, "{dtype}")', f"T.{dtype}({value})"])

    def operand(self, literal, dtype):
        is_plain = bits(dtype) >= 32 and (int(literal) < 2**31 or dtype == "int64")
        return str(literal) if is_plain and self.chance(0.8) else f"T.{dtype}({literal})"

    def choice(self, condition, a, b):
        forms = [f"T.if_then_else({condition}, {a}, {b})", f"({a} if {condition} else {b})"]
        return self.pick(forms + [f"({a} or {b})", f"({a} and {b})"] * 2 if self.in_helper != "plain" else forms[:1])

    def condition(self, depth=1):
        return super().condition(0 if self.in_helper == "plain" else depth)

    def integer(self, dtype, depth):
        narrower = [other for other in self.integers if bits(other) < bits(dtype) and dtype[0] in ("i", other[0])]
        if narrower and self.chance(0.2):
            other = self.literal(dtype) if dtype == "int32" and self.chance(0.6) else self.expression(dtype, depth)
            return f"({self.expression(self.pick(narrower), depth)} {self.pick('+-*')} {other})"
        if self.in_helper != "plain" and self.chance(0.05):
            return f'T.cast({self.expression(dtype, depth)} {self.pick(["or", "and"])} 7, "{dtype}")'
        return super().integer(dtype, depth)

    def declare(self, type, value, is_counter=False):
        if self.is_daring and not is_counter and self.chance(0.7):
            self.may_refuse = True
        else:
            value = f'T.alloc_var("{type}", init={value})'
        self.say(f"{(name := self.name('v'))} = {value}")
        return Variable(name, type, True)

    def array(self, stem, type, shape):
        extents = [f'T.dynamic("{self.name("size")}")' if self.chance(0.1) else extent for extent in shape]
        return self.parameter(stem, f'T.Tensor(({listed(extents)},), "{type}")', shape)

    def input(self, type):
        if self.chance(0.1):
            return self.parameter("u", f"T.{type}")
        halo = self.pick([""] * 4 + [" - 1", " - 2", " - 3", " - 5", " + 1", " + 2"])
        return f"{self.shared_array('x', type, (self.points,))}[{self.me}{halo}]"

    def store(self, type=None, value=None):
        if self.form == "blocks" and self.counters:  # or threads in different passes would race
            self.threads = 1
        super().store(type, value)

    def helper(self, name, type):
        heading = f"def {name}({listed(variable.name for variable in self.variables)}):"
        if self.chance(0.5):
            self.in_helper = "plain"
        else:
            self.statements(0, 1)
        self.say(f"return {self.expression(type)}")
        return [heading] if self.in_helper == "plain" else ["@T.macro", heading]

    # What Python holds while the kernel runs.

    def hold_loads(self):
        """Values are taken, what they came from changes, and then they are used."""
        type, held = self.pick(self.types), self.name("held")
        sources = [self.state(type) for _ in range(2)] if self.has_state else []
        sources += [variable.name for variable in self.variables if variable.type == type and variable.is_mutable]
        if not sources:
            return self.store()
        a, b = self.pick(sources), self.pick(sources)
        forms = [f"[{a}, {b}]", f"({a}, {b})", f"{{0: {a}, 1: {b} + {a}}}", f"[item for item in ({a}, {b})]"]
        self.say(f"{held} = {self.pick(forms)}")
        value, self.may_refuse = self.expression(type, 1), True
        if a.endswith("]") and self.chance(0.5):
            self.preamble += EXCHANGE * (EXCHANGE[0] not in self.preamble)
            self.store(type, f"{b} - exchange({a[:-1].replace('[', ', ')}, {value})")
        else:
            self.say(f"{a} = {value}")
        return self.store(type, f"{held}[0] - {held}[1] - {held}[1]")

    def carrying_loop(self):
        """A Python number, in a name or in a list, that run-time control flow changes."""
        if not self.is_daring or self.in_helper:
            return self.loop()
        type, name, counter = self.pick(["int32", "float32"]), self.name("carried"), self.name("k")
        first, second = (f"{number}{'.0' * (type == 'float32')}" for number in self.rng.sample(range(-2, 4), 2))
        start = self.pick([first] * 12 + [f"({first},)"] * 3 + [f"[{first}]"])
        place = name if start == first else f"{name}[0]"
        self.say(f"{name} = {start}")
        self.may_refuse = True
        with self.block(self.pick([f"for {counter} in range({self.trips()}):", f"if {self.condition()}:"]), "n"):
            value = self.pick([second, f"{place} + {second}", f"{place} + {self.expression(type, 1)}"])
            self.say(f"{name} = ({value},)" if start[0] == "(" else f"{place} = {value}")
            if self.chance(0.3):
                self.store(type, place)
        return self.store(type, place)

    # What a block does together.

    def each_element(self):
        axis = self.name("i")
        self.me = axis if self.blocks == 1 else f"(bx * {self.width} + {axis})"
        return self.block(f"for {axis} in T.Parallel({self.width}):"), axis

    def parallel(self):
        with self.each_element()[0]:
            self.statements(1, 3)

    def fill(self, tile, dtype):
        loop, axis = self.each_element()
        with loop:
            self.say(f"{tile}[{axis}] = {self.expression(dtype, 1)}")

    def allocate(self, scope, shape, dtype):
        self.say(f'{(tile := self.name("t"))} = T.alloc_{scope}({shape}, "{dtype}")')
        return tile

    def short_fragment(self):
        dtype = self.pick(self.types)
        self.fill(tile := self.allocate("fragment", (self.rng.randint(2, max(2, self.width)),), dtype), dtype)
        loop, axis = self.each_element()
        with loop:
            self.store(dtype, f"{tile}[{axis}] + {self.expression(dtype, 1)}")

    def tiles_take_turns(self):
        dtype, scope, self.may_refuse = self.pick(self.integers), self.pick(["shared", "shared", "fragment"]), True
        old, new = (self.allocate(scope, (self.width,), dtype) for _ in range(2))
        self.fill(old, dtype)
        with self.block(self.pick([f"for {self.name('k')} in range({self.pick('23n')}):", "if n > bx:"])):
            loop, axis = self.each_element()
            with loop:
                self.say(f"{new}[{axis}] = {old}[({axis} + 1) % {self.width}] + {self.expression(dtype, 1)}")
            self.say(f"{old}, {new} = {new}, {old}")
        loop, axis = self.each_element()
        with loop:
            self.store(dtype, f"{old}[{axis}]")

    def sum_over_axis(self):
        """Many iterations of a parallel loop add to one place."""
        dtype, scope = self.pick(["int32", "float32"]), self.pick(["fragment", "shared", "global"] * 3 + ["var"])
        shape, (i, j) = (self.pick([1, 3, 8]), self.pick([2, 5, 32, 40])), (self.name("i"), self.name("j"))
        index, length = self.pick([(i, shape[0]), (i, shape[0]), (j, shape[1]), ("0", 1)])
        element, result = f"{self.array('x', dtype, shape)}[{i}, {j}]", self.array("y", dtype, (self.blocks, length))
        loop, self.may_refuse = f"for {i}, {j} in T.Parallel{shape}:", True
        if self.chance(0.5):
            tile = self.allocate(self.pick(["fragment", "shared"]), shape, dtype)
            with self.block(loop):
                self.say(f"{tile}[{i}, {j}] = {element}")
            element = f"{tile}[{i}, {j}]"
        elif self.chance(0.2):
            loop = f"for {i}, {j} in T.Parallel({shape[0]}, T.min(n * 3, {shape[1]})):"
        if scope == "var":
            self.say(f'{(total := self.name("v"))} = T.alloc_var("{dtype}", init={self.pick("02")})')
        elif scope == "global":
            total = f"{result}[bx, {index}]"
        else:
            self.say(f"T.fill({(tile := self.allocate(scope, (length,), dtype))}, {self.pick('02')})")
            total = f"{tile}[{index}]"
        guards = [f"{element} > 0", f"{j} % 2 == 0", f"{i} == {j}", f"{j} < n", f"{i} + {j} != n", f"{j} == 1"]
        updates = [f"+= {element}"] * 3 + [f"-= {element}", f"= {total} + {element}", f"= {element} + {total}"]
        with self.block(loop):
            update = f"{total} {self.pick([*updates, f'= T.max({total}, {element})'])}"
            self.say(f"if {self.pick(guards)}: {update}" if self.chance(0.6) else update)
        if scope != "global":
            with self.block(f"for {i} in T.Parallel({length}):"):
                self.say(f"{result}[bx, {i}] = {total.replace(f'[{index}]', f'[{i}]')}")

    def program(self):
        self.depth = 1
        with self.block("with T.Kernel({}, threads={}) as bx:"):
            if self.form == "parallel":
                extras = [self.sum_over_axis, self.parallel] * 12 + [self.short_fragment] * 3 + [self.tiles_take_turns]
                for section in self.rng.sample([self.parallel, self.pick(extras)], 2):
                    section()
            else:
                self.me = "bx" if self.form == "blocks" else "me"
                if self.form == "threads":
                    self.say(f"me = bx * {self.threads} + T.get_thread_binding()")
                self.statements(2, 4)
        self.lines[0] = self.lines[0].format(self.blocks, self.threads)
        return [*self.preamble, self.signature(), *self.lines, f"check_scalars(kernel, {self.arguments})"]
