"""Smooth a ramp, which should stay as it is away from its ends. Its arrays are NumPy's, so it is for the emulator."""

import numpy as np
from smoothing import smooth

ramp = np.arange(1000, dtype=np.float32)
np.testing.assert_allclose(np.asarray(smooth(ramp))[5:-5], ramp[5:-5], rtol=1e-6)
print("The ramp is still a ramp.")
