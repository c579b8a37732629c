"""The `wp.tile_*` functions, which the threads of a block call together."""
