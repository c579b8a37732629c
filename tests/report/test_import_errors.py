import pytest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WIDTH = 4\nheight = WIDHT", "did you mean `WIDTH`?"),
        ("import math\nmath.sqr(2)", "did you mean `sqrt`?"),
        ("pass\nimport nump", "did you mean `numpy`?"),
        ("def f(n):\n    return f(n - 1) if n else 1 // 0\nf(3)", "in f, 3 times"),
    ],
)
def test_an_error_during_the_import_is_explained(text, expected, tilec, tmp_path):
    (tmp_path / "kernels.py").write_text(text)
    message = tilec("build", "kernels.py", status=1).stderr
    assert "--> kernels.py:2:" in message and expected in message


def test_a_file_that_is_not_python_is_called_so(tilec, tmp_path):
    (tmp_path / "kernels.ipynb").write_text('{"cells": null}')
    assert "kernels.ipynb was read as Python" in tilec("build", "kernels.ipynb", status=1).stderr
