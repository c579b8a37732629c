"""Thread IR to text. Start at `source.py`."""
