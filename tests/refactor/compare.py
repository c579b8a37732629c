"""Compare the CUDA that two commits emit. A refactor proves itself by emitting the same kernels.

Each commit runs its own `emit.py`. Where the text differs, `--machine-code` asks whether the instructions, registers
or spills do too.
"""

import argparse
import collections
import difflib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEPT = Path(tempfile.gettempdir(), "tilec-compare")  # each commit's tree and its CUDA, for the next comparison
COMPILE = """
import hashlib, re, struct, sys
from pathlib import Path
from tilec.toolchain.nvrtc import compile_cuda
for name in sys.argv[1:]:
    text = Path(name).read_text()
    symbol, arch = re.search(r"^(\\w+_kernel)\\(", text, re.M)[1], re.search(r"sm_\\d+a?", text)[0]
    compiled = compile_cuda(text, symbol, arch)
    elf = compiled.cubin
    table, step, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [struct.unpack_from("<8xQ8xQQ", elf, table + step * index) for index in range(count)]
    code = b"".join(elf[start : start + size] for flags, start, size in sections if flags & 4)  # SHF_EXECINSTR
    assert code
    print(f"{hashlib.sha256(code).hexdigest()}:{compiled.registers}:{compiled.spill_bytes}")
"""


def emitted(commit, options):
    """A tree, and the folder of its CUDA. With no commit, that is the working tree."""
    tree, folder = ROOT, Path(tempfile.mkdtemp(dir=KEPT))
    if commit:
        name = subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
        tree, whole = KEPT / name, KEPT / f"{name}-{options.count}"
        if not tree.exists():
            subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", ROOT, tree], check=True)
            subprocess.run(["git", "checkout", "--quiet", name], cwd=tree, check=True)
        if whole.exists():
            return tree, whole
    flags = [f"--{name}={getattr(options, name)}" for name in ("count", "only", "processes")]
    subprocess.run([sys.executable, tree / "tests/refactor/emit.py", folder, *flags], check=True)
    return tree, folder.rename(whole) if commit and not options.only else folder


def code(path):
    """Its lines without comments, and with each name replaced by the order in which it is first met."""
    numbers = collections.defaultdict(lambda: f"v{len(numbers)}")
    return re.sub(r"(?<![\w.:])[A-Za-z_]\w*", lambda name: numbers[name[0]], re.sub(r"//.*|\s+", " ", path.read_text()))


def cubin_digests(tree, paths):
    return subprocess.check_output([sys.executable, "-c", COMPILE, *paths], cwd=tree, text=True).split()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="a commit")
    parser.add_argument("other", nargs="?", help="another; by default, the working tree")
    parser.add_argument("--count", type=int, default=500, help="of random programs")
    parser.add_argument("--only", default="", help="a pattern for the files' names, such as ^benchmark")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--machine-code", action="store_true", help="count a file as the same if its SASS is")
    parser.add_argument("--show", type=int, default=2, help="how many differences to print")
    options = parser.parse_args()
    KEPT.mkdir(exist_ok=True)
    (old_tree, old), (new_tree, new) = (emitted(commit, options) for commit in (options.base, options.other))
    before, after = ({p.name for p in folder.iterdir() if re.search(options.only, p.name)} for folder in (old, new))
    changed = [name for name in sorted(before & after) if (old / name).read_text() != (new / name).read_text()]
    differing = [name for name in changed if code(old / name).split() != code(new / name).split()]
    if options.machine_code:
        sources = [name for name in differing if name.endswith(".cu")]
        digests = [
            cubin_digests(tree, [f / name for name in sources]) for tree, f in ((old_tree, old), (new_tree, new))
        ]
        alike = {name for name, first, second in zip(sources, *digests, strict=True) if first == second}
        differing = [name for name in differing if name not in alike]
    for name in differing[: options.show]:
        lines = ((folder / name).read_text().splitlines() for folder in (old, new))
        print(*difflib.unified_diff(*lines, str(old / name), str(new / name), lineterm=""), sep="\n")
    for word, names in (("differs", differing), ("gone", before - after), ("new", after - before)):
        print(*(f"{word}: {name}\n" for name in sorted(names)), sep="", end="")
    print(f"{old} and {new} have {len(before & after)} files in common.")
    print(f"{len(differing)} differ, and {len(changed) - len(differing)} more only in their spelling.")
    return int(bool(differing or before != after))


if __name__ == "__main__":
    sys.exit(main())
