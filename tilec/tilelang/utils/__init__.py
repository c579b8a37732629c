"""Helpers for host code."""
