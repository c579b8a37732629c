// What emitted kernels are written in: shared tiles, runs of elements, pipelines and staged stores.
#pragma once

#include "shared.cuh"
#include "runs.cuh"
#include "pipeline.cuh"
#include "strips.cuh"
