"""Random TileLang kernels whose threads branch, end early and work together. `lockstep.py` is their meaning."""

import contextlib
import math

BLOCKS, VALUES = 4, 3


class ThreadsAuthor:
    may_refuse = False

    def __init__(self, rng):
        self.rng, self.pick, self.lines, self.depth = rng, rng.choice, [], 2
        self.threads, self.arch = self.pick([32, 64, 96, 128, 40]), self.pick(["sm_90a", "sm_90a", "sm_80"])
        self.cluster = self.pick([1, 1, 2, 4]) if self.arch == "sm_90a" else 1
        self.together = "grid"  # who is sure to be here: the "grid", a "block", or just a "thread"
        self.most, self.outputs, self.names = "grid", 0, 0  # as early ends have left that

    def say(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, heading, together="grid"):
        self.say(heading)
        outer, self.together, self.depth = self.together, min(self.together, together, key=rank), self.depth + 1
        yield
        self.together, self.depth = min(outer, self.most, key=rank), self.depth - 1

    def own(self):
        return f"v[{self.rng.randrange(VALUES)}]"

    def index(self):
        """Each thread has another."""
        return self.pick(
            ["thread", f"{self.threads - 1} - thread", f"(thread + {self.pick([1, 33])}) % {self.threads}"]
        )

    def value(self):
        terms = [self.own(), f"x[block, {self.index()}]", f"s[{self.index()}]", f"s[{self.own()} % {self.threads}]"]
        return f"({self.own()} * 3 + {self.pick(terms)}) % 97"

    def statements(self, count):
        for _ in range(count):
            kinds = [self.assign, self.assign, self.store, self.draw, self.keep]
            kinds += [self.branch, self.branch, self.loop] * (self.depth < 5)
            kinds += [self.all_reduce, self.copy, self.dealt] * (self.together != "thread")
            kinds += [self.shuffle] * (self.together != "thread" and self.threads % 32 == 0)
            kinds += [self.meet, *[self.send] * (self.cluster > 1)] * (self.together == "grid")
            self.pick(kinds)()

    def assign(self):
        self.say(f"{self.own()} = {self.value()}")

    def store(self):
        self.say(f"s[{self.index()}] = {self.value()}")

    def draw(self):
        self.say(f'{self.own()} = T.cast(T.rng_rand() % 97, "int32")')

    def keep(self):
        self.say(f"y[{self.outputs}, block, thread] = {self.own()}")
        self.outputs += 1

    def branch(self):
        border = self.pick([32, 64, self.rng.randrange(self.threads)])
        tests = [
            (f"block {self.pick(['<', '=='])} 2", "block"),
            (f"thread {self.pick(['<', '>='])} {border}", "thread"),
        ]
        test, together = self.pick([*tests, (f"{self.own()} % 3 == 0", "thread")])
        with self.block(f"with T.If({test}):", together):
            for arm in ["Then", "Else"][: self.pick([1, 2])]:
                with self.block(f"with T.{arm}():"):
                    self.statements(self.pick([1, 2]))
                    if self.rng.random() < 0.25:
                        self.say("T.thread_return()")
                        self.most = min(self.most, self.together, key=rank)

    def loop(self):
        """An early end in it would also hold for the statements above it, so then they must be the thread's own."""
        self.names += 1
        with self.block(f"for k{self.names} in range({self.pick([2, 3])}):", self.pick(["grid", "thread"])):
            start, most, together = len(self.lines), self.most, self.together
            self.statements(2)
            if self.most != most and together != "thread":
                del self.lines[start:]
                self.most = most
                self.assign()

    def shuffle(self):
        forms = [
            f"T.shfl_xor({self.own()}, {self.pick([1, 5, 16])})",
            f'T.cast(T.match_any_sync({self.own()} % 4) % 97, "int32")',
        ]
        self.say(f"{self.own()} = {self.pick(forms)}")

    def all_reduce(self):
        combine, result = self.pick(["a + b", "T.max(a, b)"]), self.own()
        with self.block(f'with T.attr(T.comm_reducer(lambda a, b: {combine}, [0]), "reduce_scope", 0):'):
            self.say(f"T.tvm_thread_allreduce(1, {self.own()} % 97, {self.own()} > 20, {result}, thread)")

    def copy(self):
        width, reader = self.pick([1, 2, 4]), self.own()
        start = f"x[block, ({self.index()}) * {width} + {self.pick([0, 4, 1, 2 * self.threads])}]"
        self.say(
            f"T.ptx_cp_async(far[({self.index()}) * {width}], {start}, {width}, {self.own()} > 9)",
            "T.ptx_commit_group()",
        )
        self.say("T.ptx_wait_group(0)", f"{reader} = far[({self.index()}) * {width}]")

    def dealt(self):
        """A loop whose layout is a random order of digits."""
        extents = [self.pick([1, 2, 2, 4]) for _ in range(4)]
        shape = (extents[0] * extents[1], extents[2] * extents[3] - self.pick([0, 0, 1]) * (extents[3] > 1))
        digits = [f"i % {extents[0]}", f"i // {extents[0]}", f"j % {extents[2]}", f"j // {extents[2]}"]
        order = self.rng.sample(range(4), self.pick([1, 2, 3]))
        while self.threads % math.prod(extents[place] for place in order):
            order.pop()
        terms = [f"{digits[place]} * {math.prod(extents[p] for p in order[:at])}" for at, place in enumerate(order)]
        self.names += 1
        layout, tile, share = f"layout{self.names}", f"tile{self.names}", self.own()
        self.say(f"{layout} = T.Fragment({shape}, forward_thread_fn=lambda i, j: {' + '.join(terms)})")
        self.say(f'{tile} = T.alloc_fragment({shape}, "int32")', f"T.annotate_layout({{{tile}: {layout}}})")
        with self.block(f"for i, j in T.Parallel(*{shape}, loop_layout={layout}):"):
            self.say(f"{tile}[i, j] = x[block, i * 3 + j] + {self.own()} % 5")
        with self.block(f"for i, j in T.Parallel(*{shape}, loop_layout={layout}):"):
            self.say(f"{share} = ({share} + {tile}[{self.pick(['i', f'{shape[0] - 1} - i'])}, j]) % 97")

    def meet(self):
        row, self.outputs = self.outputs, self.outputs + 1
        self.say(f"y[{row}, block, thread] = {self.own()}", "T.sync_grid()")
        self.say(f"{self.own()} = y[{row}, (block + 1) % {BLOCKS}, {self.index()}]", "T.sync_grid()")

    def send(self):
        self.say(
            "T.cluster_sync()", f"T.copy_cluster(s, inbox, dst_block=(T.block_rank_in_cluster() + 1) % {self.cluster})"
        )
        self.say("T.cluster_sync()", f"{self.own()} = inbox[{self.index()}]")

    def program(self):
        self.statements(self.pick([4, 6, 8]))
        self.say(*(f"y[{self.outputs + at}, block, thread] = v[{at}]" for at in range(VALUES)))
        shapes = f"({BLOCKS}, {4 * self.threads})", f"({self.outputs + VALUES}, {BLOCKS}, {self.threads})"
        sizes = {"s": self.threads, "inbox": self.threads, "far": 4 * self.threads}
        opening = [f'{name} = T.alloc_shared({size}, "int32")' for name, size in sizes.items()]
        opening += [f'thread, v = T.get_thread_binding(), T.alloc_local({VALUES}, "int32")', "T.clear(v)", "T.clear(s)"]
        opening += ["T.rng_init(5)"] * any("rng_rand" in line for line in self.lines)
        return [
            f'def kernel(x: T.Tensor({shapes[0]}, "int32"), y: T.Tensor({shapes[1]}, "int32")):',
            f"    with T.Kernel({BLOCKS}, threads={self.threads}, cluster_dims={self.cluster}) as block:",
            *(f"        {line}" for line in opening),
            *self.lines,
            f"check_threads(kernel, padding={self.pick([0, 0, 1])}, arch={self.arch!r})",
        ]


def rank(together):
    return ["thread", "block", "grid"].index(together)
