"""Random scalar code in which arrays are values: chosen, sliced, held by structs, or a thread's own; and references."""

from typing import ClassVar, NamedTuple

from authors.warp_scalars import Struct, WarpScalarAuthor

LOCAL = 3  # elements


class Handle(NamedTuple):
    """A name for arrays that have an element for each thread. All of them are read, or else all are added to."""

    name: str
    kind: str  # "x" or "y"; with "holder", a struct of both; with "local", the thread's own


class WarpArrayAuthor(WarpScalarAuthor):
    GRADIENTS = 0.6
    STATEMENTS: ClassVar = {
        **WarpScalarAuthor.STATEMENTS,
        **{"define": 1, "rebind": 2, "change_part": 1, "branch": 3, "loop": 3},
        **{"rebind_array": 7, "through_array": 5, "by_reference": 1.5},
    }

    def __init__(self, rng):
        super().__init__(rng)
        self.element, self.handles = self.pick([*self.floats * 2, "int32"]).replace("16", "32"), []
        self.types = [*self.types, self.element, self.element]
        spelt = f"wp.array(dtype=wp.{self.element})"
        fields = [f"    x: {spelt}", f"    y: {spelt}", f"    extra: {spelt}", f"    bias: wp.{self.element}"]
        self.preamble += ["@wp.struct", "class Holder:", *fields, "", ""]

    def allows(self, statement):
        return super().allows(statement) and not (self.in_helper and statement.endswith(("array", "reference")))

    def known(self, kind):
        names = [handle.name for handle in self.handles if handle.kind == kind]
        return names + [f"{holder}.{kind}" for holder in self.known("holder")] if kind in ("x", "y") else names

    def some_array(self, kind, depth=1):
        if (known := self.known(kind)) and self.chance(0.4):
            return self.pick(known) + ("[::-1]" if kind == "x" and self.chance(0.2) else "")
        if depth and self.chance(0.25):
            return self.choice(self.condition(0), *(self.some_array(kind, depth - 1) for _ in range(2)))
        which = self.pick(["0", "1", f"{self.small()} % 2"])
        shape, key = self.pick(
            [((self.points,), "")] * 2
            + [((2, self.points), f"[{which}, :]"), ((self.points, 2), f"[:, {which}]")]
            + [((2 * self.points,), f"[{which}::{self.pick(['2', '1 + n % 2'])}]")]
        )
        return self.shared_array(kind + self.pick("ab"), self.element, shape) + key

    def shared_array(self, stem, type, shape):
        if (key := (stem, type, shape)) not in self.arrays:
            self.arrays[key] = self.array(stem, type, shape)
        return self.arrays[key]

    def declare_arrays(self):
        for kind in self.rng.sample(["x", "y", "holder", "local"], self.rng.randint(1, 2)) * 2:
            name = self.name("a")
            if kind == "holder":
                self.say(f"{name} = Holder()")
                self.say(f"{name}.x, {name}.y = {self.some_array('x')}, {self.some_array('y')}")
            elif kind == "local":
                self.say(f"{name} = wp.zeros({LOCAL}, dtype=wp.{self.element})")
            else:
                self.say(f"{name} = {self.some_array(kind)}")
            self.handles.append(Handle(name, kind))

    def statements(self, fewest, most):
        if not self.handles and not self.in_helper:
            self.declare_arrays()
        super().statements(fewest, most)

    def input(self, type):
        return self.read(self.pick(self.handles)) if type == self.element and self.handles else super().input(type)

    def read(self, handle):
        match handle:
            case name, "x":
                return f"{name}[me]"
            case name, "local":
                return f"{name}[{self.subscript(LOCAL)}]"
            case name, "holder":
                return self.pick([f"{name}.x[me]", f"({name}.extra[me] if {name}.extra else {name}.bias)"])
        return super().input(self.element)

    def rebind_array(self):
        name, kind = self.pick(self.handles)
        other = self.pick([handle.name for handle in self.handles if handle.kind == kind and handle.name != name])
        if self.chance(0.4) or kind == "local":
            chosen = f"{name} = {other} if {self.condition(0)} else {name}"
            self.say(self.pick([f"{name}, {other} = {other}, {name}", f"{name} = {other}", chosen]))
        elif kind == "holder":
            field = self.pick(["x", "y", "extra"])
            self.say(f"{name}.{field} = {self.some_array('y' if field == 'y' else 'x')}")
        else:
            self.say(f"{name} = {self.some_array(kind)}")

    def through_array(self):
        name, kind = self.pick(self.handles)
        value = self.expression(self.element, 1)
        if kind == "x":
            return self.store(self.element, f"{name}[me]")
        if kind == "local":
            return self.change(f"{name}[{self.subscript(LOCAL)}]", self.element)
        array = name + ".y" * (kind == "holder")
        forms = [f"{array}[me] += {value}", f"wp.atomic_add({array}, me, {value})"]
        return self.say(self.pick(forms + [f"{name}.bias = {value}"] * (kind == "holder")))

    def by_reference(self):
        place, type = self.pick(list(self.parts(*self.mutable()[:2])))
        if (own := self.known("local")) and self.chance(0.4):
            place, type = f"{self.pick(own)}[{self.subscript(LOCAL)}]", self.element
        name, spelt, sign = (
            self.name("change"),
            self.spelling(type),
            self.pick(["+", "-"]) * (not isinstance(type, Struct)),
        )
        heading = f"def {name}(p: wp.ref[{spelt}], q: {spelt}, times: wp.int32):"
        self.preamble += ["@wp.func", heading, "    for _ in range(times):", f"        p {sign}= q", "", ""]
        self.say(f"{name}({place}, {self.expression(type, 1)}, {self.trips()})")

    def finish(self, first=0):
        super().finish(first)
        for handle in self.handles * (self.depth == 1 and not self.in_helper):
            if handle.kind != "y":
                self.store(self.element, self.read(handle))
