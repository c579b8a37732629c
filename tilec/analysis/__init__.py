"""Questions about IR: ranges, accesses, uniformity and resources. Nothing here changes a kernel."""
