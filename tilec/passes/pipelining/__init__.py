"""Loads that run ahead of their use: multi-buffering, prefetch, warp specialisation and ping-pong."""
