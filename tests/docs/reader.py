"""Follow a page of the manual from top to bottom, as a reader would in an empty folder: `tilec run reader.py PAGE`.

    a `python` block that starts with `# name.py`    is saved as that file, which a later command must name
    any other `python` block                         runs, and keeps its names for the later ones
    an `sh` block                                    runs

Commands that need a clone, a network or a GPU go in a `shell` block, which is left alone.
"""

import importlib
import re
import subprocess
import sys
from pathlib import Path

COMMANDS = f"""
python() {{ PYTHONPATH="$PYTHONPATH:{Path(__file__).parents[2]}" "{sys.executable}" "$@"; }}
tilec() {{ python -m tilec "$@"; }}
pytest() {{ python -m pytest "$@"; }}
"""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def is_runnable(page):
    return any(language == "python" for language, _ in blocks(page))


def follow(page):
    names, unused = {"__name__": "__main__"}, set()
    sys.path.insert(0, str(Path.cwd()))
    for number, (language, text) in enumerate(blocks(page)):
        if language == "sh":
            subprocess.run(["bash", "-ec", COMMANDS + text], check=True)
            unused -= set(text.split())
            importlib.invalidate_caches()
        elif language == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
            Path(named[1]).write_text(text, encoding="utf-8")
            unused.add(named[1])
        elif language == "python":
            (path := Path(f"block_{number}.py").resolve()).write_text(text, encoding="utf-8")  # kernels need a file
            exec(compile(text, path, "exec"), names)
    assert not unused, f"no command runs {unused}"


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
