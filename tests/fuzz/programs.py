"""A random program is the text of a Python file, which checks its own kernel when it is run."""

import contextlib
import random
import re
import signal
import tempfile
from pathlib import Path

from authors.everyday import EverydayTileLang, EverydayWarp
from authors.foreign import ForeignTileLang, ForeignWarp
from authors.tilelang_packed import PackedAuthor
from authors.tilelang_scalars import TileLangScalarAuthor
from authors.tilelang_threads import ThreadsAuthor
from authors.tilelang_tiles import TileLangAuthor
from authors.warp_arrays import WarpArrayAuthor
from authors.warp_flat_tiles import FlatAuthor
from authors.warp_scalars import WarpScalarAuthor
from authors.warp_tiles import WarpAuthor
from cells import Undefined

from tilec.passes.sync.allocation import SharedMemoryError

IMPORTS = """from checking import Array, check
from lockstep import check_threads
from scalar_checking import check_scalars

import tilec.tilelang.language as T
import tilec.warp as wp


"""
LONGEST = 50  # lines
TAPE = """from checking import checker
from tapes import check_tape

compared = checker(check_tape)({seed}{options})
"""
FAMILIES = {  # each with its author, and its share of the seeds
    "tilelang-tiles": (TileLangAuthor, 18),
    "warp-tiles": (WarpAuthor, 12),
    "warp-flat-tiles": (FlatAuthor, 14),
    "tilelang-scalars": (TileLangScalarAuthor, 24),
    "warp-scalars": (WarpScalarAuthor, 18),
    "tapes": (None, 14),
}
EVERYDAY = {"tilelang-everyday": (EverydayTileLang, 90), "warp-everyday": (EverydayWarp, 60)}
FIRST_EVERYDAY = 100_000  # the seeds below it are left to the other families, so that each keeps its program
THREADS, THREADS_EVERY = "tilelang-threads", 16  # seeds, from there on
FOREIGN = {"tilelang-foreign": (ForeignTileLang, 0), "warp-foreign": (ForeignWarp, 0)}
ARRAYS, PACKED = "warp-arrays", "tilelang-packed"
LAST_OF_EACH = [PACKED, ARRAYS, *FOREIGN, THREADS]  # so many seeds
AUTHORS = FAMILIES | EVERYDAY | FOREIGN | {THREADS: (ThreadsAuthor, 0), ARRAYS: (WarpArrayAuthor, 0)}
AUTHORS |= {PACKED: (PackedAuthor, 0)}
NVRTC_EVERY = 25  # seeds
UNHINTED_EVERY = 7
BUILT_EVERY = 3


def family_of(seed):
    if seed >= FIRST_EVERYDAY and (last := seed % -THREADS_EVERY) in range(-len(LAST_OF_EACH), 0):
        return LAST_OF_EACH[last]
    families = FAMILIES if seed < FIRST_EVERYDAY else AUTHORS
    return random.Random(f"family {seed}").choices(list(families), [share for _, share in families.values()])[0]


def is_tape(seed):
    return family_of(seed) == "tapes"


def drafts(seed, hinted=True):
    """Programs without end. The first that has a meaning, and fits in shared memory, is the seed's."""
    is_forced = seed % 4 or family_of(seed) in EVERYDAY
    rng, hints = random.Random(seed), ", hinted=False" * (not hinted) + f", tiling={seed}" * bool(is_forced)
    while is_tape(seed):
        yield TAPE.format(seed=seed, options=hints)
    while True:
        author = AUTHORS[family_of(seed)][0](rng)
        *kernel, call = author.program()
        options = ", may_refuse=True" * author.may_refuse + ", nvrtc=True" * (seed % NVRTC_EVERY == 0)
        options += ", built=True" * (seed % BUILT_EVERY == 0 and family_of(seed) not in EVERYDAY)
        if len(kernel) <= LONGEST + 15 * (family_of(seed) == ARRAYS):
            yield IMPORTS + "\n".join([*kernel, "", "", f"compared = {call[:-1]}{options}{hints})", ""])


def run(program):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(program)
        names = {"__name__": path.stem, "__file__": str(path)}
        exec(compile(program, path, "exec"), names)
        return names["compared"]


@contextlib.contextmanager
def time_limit(seconds):
    def give_up(*_):
        raise TimeoutError(f"it ran for {seconds} seconds")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def failure(program):
    try:
        run(program)
    except Exception as error:
        return error
    return None


def try_seed(seed, no_hints=False):
    """The seed's program, and what was compared or else the exception."""
    # Tapes share their kernels, which are compiled once, so they lose their hints all together or not at all.
    no_hints = no_hints or (seed % UNHINTED_EVERY == 0 and not is_tape(seed))
    for program in drafts(seed, hinted=not no_hints):
        try:
            return program, run(program)
        except (Undefined, SharedMemoryError):
            continue
        except Exception as error:
            return program, error


def symptom(error):
    """What stays the same about a failure while its program shrinks."""
    text = found[0] if (found := re.search(r"(values|gradient|bits) of", str(error))) else str(error).strip()
    words = re.sub(r"`.*?`|\[.*?]|\d+", "", text.partition("\n")[0]).split()[:4]
    return " ".join([f"{type(error).__name__}:", *words])
