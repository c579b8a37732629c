"""The host API, on top of `tilec.runtime`: devices, arrays, kernels and modules, launches, the tape and graphs."""
