"""What makes a Python run Warp's and TileLang's programs. It imports little, since every child process pays for it.

interpreter.py      `tilec.install()`, and the environment through which other Pythons inherit it (`startup/`)
torch_import.py     keeps torch's tensors on the CPU where there is no GPU
findings.py         the sanitizer's findings, from all of a program's processes
prompt.py           code that has no file: `tilec run -c`, and the prompt
pytest_plugin.py    `pytest --tilec`
"""
