"""The rewrites from tile IR to tile IR that a tiling is made of. `rewrite.py` has what they share."""
