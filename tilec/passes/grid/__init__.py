"""From the kernel's grid to the hardware's: tile schedulers, multicast and dependent launch."""
