"""The passes that carry out a schedule. Each is a pure function of a kernel; `pipeline.py` orders them."""
