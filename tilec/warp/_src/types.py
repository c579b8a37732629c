"""`wp.types`, and what libraries take from its private twin."""

# ruff: noqa: F401, F403

from tilec.warp.language.values.composites import Matrix, Vector
from tilec.warp.language.values.rotations import Quaternion
from tilec.warp.language.values.rotations import Transform as Transformation
from tilec.warp.types import *
from tilec.warp.types import type_size as type_length
