"""A random program is the text of a Python file, which checks its own kernel when it is run."""

import random
import re
import runpy
import tempfile
from pathlib import Path

from cells import Undefined
from tilelang_author import TileLangAuthor
from warp_author import WarpAuthor

from tilec.passes.shared_memory import SharedMemoryError

IMPORTS = "from checking import Array, check\n\nimport tilec.tilelang.language as T\nimport tilec.warp as wp\n\n\n"
LONGEST = 50  # lines


def drafts(seed):
    """Programs without end. The first that has a meaning, and fits in shared memory, is the seed's."""
    rng = random.Random(seed)
    author = rng.choice([TileLangAuthor] * 3 + [WarpAuthor] * 2)
    while True:
        *kernel, call = author(rng).program()
        if len(kernel) <= LONGEST:
            yield IMPORTS + "\n".join([*kernel, "", "", f"compared = {call}", ""])


def run(program):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(program)
        return runpy.run_path(str(path))["compared"]


def try_seed(seed):
    """The seed's program, and what was compared or else the exception."""
    for program in drafts(seed):
        try:
            return program, run(program)
        except (Undefined, SharedMemoryError):
            continue
        except Exception as error:
            return program, error


def symptom(error):
    """What stays the same about a failure while its program shrinks."""
    text = found[0] if (found := re.search(r"(values|gradient) of", str(error))) else str(error).strip()
    words = re.sub(r"`.*?`|\[.*?]|\d+", "", text.partition("\n")[0]).split()[:4]
    return " ".join([f"{type(error).__name__}:", *words])
