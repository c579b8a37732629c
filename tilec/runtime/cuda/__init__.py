"""A real GPU, through the driver: contexts, loading, launching and graph capture."""
