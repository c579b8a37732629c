"""What a kernel can say: the `values` that it computes with, its `builtins`, and what its `syntax` means."""
