"""Thread IR to text. Start at `source.py`.

Constants stand inside the kernel, since NVRTC puts each constexpr of namespace scope in the GPU's memory. Lane
arithmetic is functions, since variables at the top of a kernel change its machine code.
"""
