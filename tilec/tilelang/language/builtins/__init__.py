"""The functions of `tilelang.language`, a file for each group. Each registers itself when it is imported."""
