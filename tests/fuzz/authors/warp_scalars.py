"""Random flat launches of scalar code in Warp's dialect, with vectors, matrices and structs."""

import math
from typing import ClassVar, NamedTuple

from authors.scalars import ScalarAuthor, Variable
from authors.tiles import listed


class Composite(NamedTuple):
    shape: tuple
    dtype: str


class Struct(NamedTuple):
    name: str
    fields: tuple  # each a name and a type


class WarpScalarAuthor(ScalarAuthor):
    PREFIX, DIVISIONS, DEEPEST = "wp", ("//", "/", "%"), 3
    GRADIENTS = 0.2  # the share of programs that have them
    STATEMENTS: ClassVar = {
        **{"define": 2, "rebind": 4, "change_part": 4, "store": 2, "update_state": 1.5, "add_up": 1},
        **{"branch": 2, "loop": 2, "while_loop": 0.7},
    }

    def __init__(self, rng):
        super().__init__(rng)
        self.dim = tuple(self.pick(sizes) for sizes in self.pick([[(1, 5, 33, 40)], [(2, 5, 7)] * 2, [(1, 2, 3)] * 3]))
        self.points, self.threads = math.prod(self.dim), self.pick([1, 7, 32, 32, 64, 256])
        self.spellings, self.has_gradients = {}, self.chance(self.GRADIENTS)
        if self.has_gradients:
            self.floats, self.has_state = [self.pick(["float32", "float32", "float64"])], False
            self.types = ["int32", *self.floats * 2]
        if self.chance(0.6):
            dtype = self.pick(self.floats * 3 + self.integers * (not self.has_gradients))
            rows, columns = self.pick([(2, 2), (2, 2), (3, 3), (2, 3), (3, 2), (4, 2)])
            self.types = [*self.types[-2:], *[Composite(shape, dtype) for shape in [(rows,), (columns,)]]]
            self.types += [Composite((rows, columns), dtype)] * self.chance(0.6)
        for _ in range(self.pick([0, 0, 0, 1, 1, 2])):
            fields = tuple((f"f{at}", self.pick(self.types + self.integers)) for at in range(rng.randint(1, 3)))
            struct = Struct(self.name("Struct"), fields)
            body = [f"    {name}: {self.spelling(type)}" for name, type in fields]
            self.preamble += ["@wp.struct", f"class {struct.name}:", *body, "", ""]
            self.types = [*self.types, struct, struct]

    def spelling(self, type):
        match type:
            case Struct(name):
                return name
            case Composite((n,), "float32"):
                return f"wp.vec{n}"
            case Composite((m, n), "float32") if m == n:
                return f"wp.mat{m}{n}"
            case Composite(shape, dtype) if type not in self.spellings:
                maker = f"matrix({shape}" if len(shape) == 2 else f"vector({shape[0]}"
                self.spellings[type] = self.name("Type")
                self.preamble.insert(0, f"{self.spellings[type]} = wp.types.{maker}, wp.{dtype})")
        return self.spellings.get(type, f"wp.{type}")

    def cast(self, value, source, dtype):
        return value if source == dtype else f"wp.{dtype}({value})"

    def operand(self, literal, dtype):
        return str(literal) if self.chance(0.7) else f"wp.{dtype}({literal})"

    def choice(self, condition, a, b):
        return self.pick([f"({a} if {condition} else {b})", f"wp.where({condition}, {a}, {b})"])

    def constant(self, type):
        if isinstance(type, Composite):
            return f"{self.spelling(type)}({super().constant(type.dtype)})"
        return f"{type.name}()" if isinstance(type, Struct) else super().constant(type)

    def declare(self, type, value, is_counter=False):
        self.say(f"{(name := self.name('v'))} = {f'int({value})' if is_counter else value}")
        return Variable(name, type, True)

    def array(self, stem, type, shape):
        return self.parameter(stem, f"wp.array(dtype={self.spelling(type)}, ndim={len(shape)})", shape)

    def input(self, type):
        if self.chance(0.15):
            return self.parameter("u", self.spelling(type))
        if self.chance(0.3):
            return f"{self.shared_array('xs', type, self.dim)}[{listed('ijk'[: len(self.dim)])}]"
        index = self.pick(["me", "me", f"(me + 1) % {self.points}", f"{self.points - 1} - me"])
        return f"{self.shared_array('x', type, (self.points,))}[{index}]"

    # Vectors, matrices and structs.

    def subscript(self, extent):
        known = [] if self.in_helper else [f"{self.small()} % {extent}"]
        return self.pick([str(self.rng.randrange(extent))] * 2 + known)

    def parts(self, place, type):
        """Some of the places within this one, itself among them, each with its type."""
        yield place, type
        match type:
            case Struct(_, fields):
                for name, field in fields:
                    yield from self.parts(f"{place}.{name}", field)
            case Composite((n,), dtype):
                yield place + self.pick([f"[{self.subscript(n)}]"] * 2 + [f".{self.pick('xyzw'[:n])}"]), dtype
            case Composite((m, n), dtype):
                yield f"{place}[{self.subscript(m)}]", Composite((n,), dtype)
                yield f"{place}[{self.subscript(m)}, {self.subscript(n)}]", dtype

    def places(self, type):
        return [place for name, whole, _ in self.variables for place, part in self.parts(name, whole) if part == type]

    def compound(self, type, depth):
        def of(*shape):
            return self.expression(Composite(shape, dtype) if shape else dtype, depth)

        if isinstance(type, Struct):
            return self.leaf(type)
        shape, dtype = type if isinstance(type, Composite) else ((), type)
        shapes = [each.shape for each in self.types if isinstance(each, Composite) and each.dtype == dtype]
        if not shape and not (shapes and self.chance(0.5)):
            return super().compound(type, depth)
        n = self.pick(self.pick(shapes or [shape]))
        if not shape:
            forms = [lambda: f"wp.dot({of(n)}, {of(n)})", lambda: f"wp.length_sq({of(n)})"]
            forms += [lambda: f"wp.trace({of(n, n)})", lambda: f"wp.ddot({of(2, n)}, {of(2, n)})"]
            return self.pick([*forms, lambda: f"{of(n)}[{self.subscript(n)}]"])()
        forms = [lambda: f"({of(*shape)} {self.pick('+-')} {of(*shape)})"] * 2
        forms += [lambda: f"({of(*shape)} * {of()})", lambda: f"({of()} * {of(*shape)})", lambda: f"(-{of(*shape)})"]
        forms += [lambda: f"wp.cw_mul({of(*shape)}, {of(*shape)})", lambda: f"{self.spelling(type)}({of()})"]
        forms += [lambda: f"{self.spelling(type)}({listed(self.leaf(dtype) for _ in range(math.prod(shape)))})"]
        if len(shape) == 2:
            forms += [lambda: f"wp.outer({of(shape[0])}, {of(shape[1])})", lambda: f"wp.transpose({of(*shape[::-1])})"]
            return self.pick([*forms, lambda: f"({of(shape[0], n)} {self.pick('*@')} {of(n, shape[1])})"])()
        forms += [lambda: f"({of(*shape, n)} {self.pick('*@')} {of(n)})", lambda: f"({of(n)} * {of(n, *shape)})"]
        forms += [lambda: f"wp.get_diag({of(*shape, *shape)})"]
        forms += [lambda: f"wp.cross({of(3)}, {of(3)})"] * (shape == (3,))
        forms += [lambda: f"wp.{self.pick(['min', 'max'])}({of(*shape)}, {of(*shape)})"] * (not self.has_gradients)
        return self.pick(forms)()

    def change(self, place, type):
        if isinstance(type, Composite):
            return self.say(f"{place} {self.pick(['', '+', '-'])}= {self.expression(type)}")
        return super().change(place, type)

    def change_part(self):
        place, type, _ = self.mutable()
        if self.has_state and not self.in_helper and self.chance(0.25):  # narrow types have no atomic updates
            place, type = self.pick(list(self.parts(self.state(type), type)))
            return self.say(f"{place} = {self.expression(type)}")
        return self.change(*self.pick(list(self.parts(place, type))))

    def add_up(self):
        """All threads meet in a few elements."""
        dtypes = {type: getattr(type, "dtype", type) for type in self.types}
        wide = [type for type, dtype in dtypes.items() if isinstance(dtype, str) and dtype[-2:] in ("32", "64")]
        type = self.pick([*wide, "int32"])
        array, index, value = self.array("y", type, (3,)), self.within(3), self.expression(type, 1)
        forms = [f"{array}[{index}] {self.pick('+-')}= {value}", f"wp.atomic_add({array}, {index}, {value})"]
        extreme = f"wp.atomic_{self.pick(['min', 'max'])}({array}, {index}, {value})"
        self.say(self.pick(forms + [extreme] * (type in self.integers)))

    def helper(self, name, type):
        parameters = listed(f"{variable.name}: {self.spelling(variable.type)}" for variable in self.variables)
        self.statements(0, 1)
        self.jump([f"return {self.expression(type, 1)}"])
        self.say(f"return {self.expression(type)}")
        return ["@wp.func", f"def {name}({parameters}):"]

    def program(self):
        self.depth, axes = 1, "ijk"[: len(self.dim)]
        self.say(f"{listed(axes)} = wp.tid()")
        self.say(f"me = {' + '.join(f'{axis} * {math.prod(self.dim[at + 1 :])}' for at, axis in enumerate(axes))}")
        self.statements(1, 3)
        if self.chance(0.4):
            self.jump(["return"])
        self.statements(1, 2)
        self.finish()
        gradients = [name for name in self.arguments if name.startswith(("x", "table")) and self.has_gradients]
        launch = f"dim={self.dim}, threads={self.threads}, gradients={gradients}"
        return [*self.preamble, self.signature(), *self.lines, f"check_scalars(kernel, {self.arguments}, {launch})"]
