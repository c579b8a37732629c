// What emitted kernels are written in: shared tiles, runs of elements, pipelines and staged stores.
#pragma once

#include "shared.cuh"
#include "runs.cuh"
#include "pipeline.cuh"
#include "handover.cuh"
#include "strips.cuh"

namespace tc {

// How many tiles cover a length. `tile` is positive.
template <class T>
TC_DEVICE T ceil_div(T length, T tile) {
  return length > 0 ? (length - 1) / tile + 1 : length / tile;
}

}  // namespace tc
