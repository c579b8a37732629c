"""The writers of random programs: one for each family, over `tiles.py` or `scalars.py`."""
