"""Only `carver.arch.driver`, which describes the device."""
