"""Random tapes: launches and host writes on views of a few arrays, checked against a complex step in NumPy.

    python tests/fuzz/tapes.py 0 2000

The kernels come from a small pool, so a seed takes milliseconds once they are compiled.
"""

import contextlib
import sys

import numpy as np

import tilec.warp as wp

SIDE, STEP = 4, 1e-30
Real = wp.float64
Line, Grid = wp.array[Real], wp.array2d[Real]


@wp.kernel
def product(x: Line, y: Line, z: Line, factors: wp.vec2d):
    i = wp.tid()
    z[i] = wp.sin(x[i] * y[i] * factors[0]) + factors[1]


@wp.kernel
def accumulate(x: Line, total: Line):
    i = wp.tid()
    total[i] += wp.sin(x[i])


@wp.kernel
def twice_in_place(x: Line):
    i = wp.tid()
    x[i] = wp.sin(x[i])
    x[i] = x[i] * x[i] + Real(0.5)


@wp.kernel
def gather(x: Line, indices: wp.array[int], y: Line):
    i = wp.tid()
    y[i] = wp.cos(x[indices[i]])


@wp.kernel
def advance(states: Grid, source: int, target: int):
    i = wp.tid()
    states[target, i] = wp.sin(states[source, i]) + Real(0.3)


@wp.kernel
def energy(x: Grid, weight: Real, loss: Line):
    i, j = wp.tid()
    wp.atomic_add(loss, 0, wp.sin(x[i, j] * weight))


class Author:
    """Draws actions. Each is its name, what it does to Warp's arrays, and what it does to NumPy's."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.device, self.other_device = self.rng.permutation(["cpu", "cuda:0"]).tolist()
        self.is_captured = self.device != "cpu" and self.chance(0.3)
        self.trained = ["a", "b", "c"][: self.rng.integers(1, 4)]
        self.written = {name: np.zeros((SIDE, SIDE), bool) for name in [*self.trained, "data"]}

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def values(self, shape=SIDE):
        return self.rng.uniform(0.5, 1.5, shape)

    def view(self, names=None):
        """A row, a column or a reversed row of an array."""
        at, whole = int(self.rng.integers(SIDE)), slice(None)
        return self.pick(names or list(self.written)), self.pick(
            [(at,), (at,), (whole, at), (at, slice(None, None, -1))]
        )

    def target(self, names=None):
        name, key = view = self.view(names or self.trained)
        self.written[name][key] = True
        return view

    def source_for(self, target, may_be_same=True):
        """Threads must not race, so it is the target itself or shares nothing with it."""
        if may_be_same and self.chance(0.25):
            return target
        cells = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
        while (view := self.view())[0] == target[0] and np.intersect1d(cells[view[1]], cells[target[1]]).size:
            pass
        return view

    def launch(self):
        return self.pick([self.product, self.product, self.accumulate, self.in_place, self.gather, self.advance])()

    def action(self):
        if self.chance(0.6):
            return self.launch()
        seen = [self.fill, self.assign, self.copy, self.copy, self.reindex, self.unrecorded]
        return self.pick(seen if self.is_captured else [*seen, self.round_trip, self.through_alias])()

    def product(self, record_tape=True):
        z, factors, is_command = self.target(), self.values(2), self.chance(0.3)
        x, y = self.source_for(z, record_tape), self.source_for(z, record_tape)

        def run(arrays):
            vector = wp.vec2d(*factors)
            arguments = [at(arrays, x), at(arrays, y), at(arrays, z), vector]
            command = wp.launch(product, SIDE, arguments, record_tape=record_tape, record_cmd=is_command)
            if is_command:
                command.launch()
                command.set_param_at_index(0, arrays["data"][0])
            vector[0] = 9.0

        def model(arrays):
            result = np.sin(at(arrays, x) * at(arrays, y) * factors[0]) + factors[1]
            at(arrays, z)[:] = result if record_tape else result.real

        return f"product {x} {y} {z} {record_tape=}", run, model

    def unrecorded(self):
        return self.product(record_tape=False)

    def accumulate(self):
        x = self.source_for(total := self.target())

        def model(arrays):
            at(arrays, total)[:] += np.sin(at(arrays, x))

        return f"accumulate {x} {total}", lambda a: wp.launch(accumulate, SIDE, [at(a, x), at(a, total)]), model

    def in_place(self):
        x = self.target()

        def model(arrays):
            at(arrays, x)[:] = np.sin(at(arrays, x)) ** 2 + 0.5

        return f"twice_in_place {x}", lambda arrays: wp.launch(twice_in_place, SIDE, [at(arrays, x)]), model

    def gather(self):
        x = self.source_for(y := self.target(), may_be_same=False)

        def model(arrays):
            at(arrays, y)[:] = np.cos(at(arrays, x)[arrays["indices"]])

        return f"gather {x} {y}", lambda a: wp.launch(gather, SIDE, [at(a, x), a["indices"], at(a, y)]), model

    def advance(self):
        name, (source, target) = self.pick(self.trained), self.rng.integers(SIDE, size=2).tolist()
        self.written[name][target] = True

        def model(arrays):
            arrays[name][target] = np.sin(arrays[name][source]) + 0.3

        return f"advance {name} {source} {target}", lambda a: wp.launch(advance, SIDE, [a[name], source, target]), model

    def fill(self):
        x, value = self.target(list(self.written)), self.pick([0.0, 0.7])
        return (
            f"fill {x} {value}",
            lambda arrays: at(arrays, x).fill_(value) if value else at(arrays, x).zero_(),
            lambda arrays: at(arrays, x).fill(value),
        )

    def assign(self):
        x, values = self.target(list(self.written)), self.values()
        return f"assign {x}", lambda arrays: at(arrays, x).assign(values), lambda a: np.copyto(at(a, x), values)

    def through_alias(self):
        if self.device != "cpu":
            return self.assign()
        x, values, is_kept = self.target(list(self.written)), self.values(), self.chance(0.5)

        def run(arrays):
            alias = arrays.get(("alias", x[0]))
            alias = arrays[x[0]].numpy() if alias is None else alias
            alias[x[1]] = values
            if is_kept:
                arrays["alias", x[0]] = alias

        return f"through_alias {x} {is_kept=}", run, lambda arrays: np.copyto(at(arrays, x), values)

    def reindex(self):
        indices = self.rng.integers(SIDE, size=SIDE)
        return "reindex", lambda a: a["indices"].assign(indices), lambda a: np.copyto(a["indices"], indices)

    def copy(self):
        x, y = self.view(), self.target()  # they may overlap in any way
        return f"copy {x} {y}", lambda a: wp.copy(at(a, y), at(a, x)), lambda a: np.copyto(at(a, y), at(a, x).copy())

    def round_trip(self):
        x, y = self.view(), self.target()
        return (
            f"round_trip {x} {y}",
            lambda arrays: wp.copy(at(arrays, y), at(arrays, x).to(self.other_device)),
            lambda arrays: np.copyto(at(arrays, y), at(arrays, x).copy()),
        )

    def energy(self, name, loss):
        weight = float(self.values(()))

        def model(arrays):
            arrays[loss] += np.sin(arrays[name] * weight).sum()

        return f"energy {name} {loss}", lambda a: wp.launch(energy, (SIDE, SIDE), [a[name], weight, a[loss]]), model


def at(arrays, view):
    return arrays[view[0]][view[1]]


def slopes(actions, start, name):
    """The derivative of each loss by each element of one array, and the values at the end."""
    found = {loss: np.zeros((SIDE, SIDE)) for loss in ("first", "second")}
    for cell in np.ndindex(SIDE, SIDE):
        arrays = {key: value.copy() if key == "indices" else value.astype(complex) for key, value in start.items()}
        arrays[name][cell] += STEP * 1j
        for _, _, model in actions:
            model(arrays)
        for loss, slope in found.items():
            slope[cell] = arrays[loss].imag[0] / STEP
    return found


def check_tape(seed):
    """Raise AssertionError, with the tape in words, unless every gradient is the true one."""
    author = Author(seed)
    # A host write to an array that the tape has not yet used only sets up an input, and an output shows its seed.
    reads_all_first = author.chance(0.6)
    opening = [author.energy(name, "first") for name in author.trained if reads_all_first]
    middle = [author.action() for _ in range(author.rng.integers(2, 10))]
    between = [author.action() for _ in range(0 if author.is_captured else author.rng.integers(3))]
    between = [action for action in between if action[0].split()[0] in ("fill", "assign", "through_alias", "reindex")]
    closing = [author.launch(), *(author.energy(n, loss) for n in author.trained for loss in ("first", "second"))]
    compared = {name: reads_all_first | ~author.written[name] for name in author.trained}
    afterwards = [author.action() for _ in range(author.rng.integers(4))]
    passes = [author.pick(["first", "second"]) for _ in range(author.rng.integers(1, 4))]
    actions = [*opening, *middle, *between, *closing]
    story = "\n".join([f"seed {seed} on {author.device}, {author.is_captured=}, {passes=}", *(a[0] for a in actions)])

    def inputs():
        start = {name: author.values((SIDE, SIDE)) for name in author.written}
        return start | {"first": np.zeros(1), "second": np.zeros(1), "indices": np.arange(SIDE, dtype=np.int32)}

    def perform(chosen):
        for _, run, _ in chosen:
            run(arrays)

    with wp.ScopedDevice(author.device):
        start, tape = inputs(), wp.Tape()
        arrays = {key: wp.array(value, requires_grad=key not in ("data", "indices")) for key, value in start.items()}
        with wp.ScopedCapture() if author.is_captured else contextlib.nullcontext() as capture:
            with tape:
                perform([*opening, *middle])
            perform(between)
            with tape:
                perform(closing)
        for _ in range(2 * author.is_captured):
            for key, value in (start := inputs()).items():
                arrays[key].assign(value)
            wp.capture_launch(capture.graph)
        perform(afterwards)
        before = {name: np.array(arrays[name].list()) for name in author.written}
        graphs = {}
        for loss in passes:
            if not (author.is_captured and seed % 2):
                tape.backward(arrays[loss])
                continue
            if loss not in graphs:
                with wp.ScopedCapture() as graphs[loss]:
                    tape.backward(arrays[loss])
            wp.capture_launch(graphs[loss].graph)

    for name, values in before.items():
        np.testing.assert_array_equal(arrays[name].numpy().ravel(), values, f"backward changed `{name}`\n{story}")
    for name, cells in compared.items():
        found = slopes(actions, start, name)
        expected = sum(found[loss] for loss in passes)
        message = f"the gradient of `{name}`\n{story}"
        np.testing.assert_allclose(arrays[name].grad.numpy()[cells], expected[cells], 1e-9, 1e-11, err_msg=message)
    return "values and gradients"


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        check_tape(number)
    print("all agree")
