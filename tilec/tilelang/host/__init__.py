"""Compiling, calling and tuning programs."""
