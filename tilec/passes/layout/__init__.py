"""Where each tile lives, and which thread holds which of its elements."""
