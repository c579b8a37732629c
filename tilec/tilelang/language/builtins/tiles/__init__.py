"""Whole tiles: their storage, and the ops on them."""
