"""Arithmetic on sizes."""

from tilec.tilelang.language.builtins.maths import ceildiv

cdiv = ceildiv


def next_power_of_2(x: int) -> int:
    return 1 << (int(x) - 1).bit_length()
