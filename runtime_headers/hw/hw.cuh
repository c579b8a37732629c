// The GPU's instructions, as tc::hw. A u32 address is a byte address in shared memory (see shared_address).
// The comments here are the contract: ../emulator holds a twin of each function.
#pragma once

#include "../descriptor.cuh"
#include "../narrow.cuh"
#include "scalar.cuh"
#include "pairs.cuh"
#include "rounding.cuh"
#include "threads.cuh"
#include "memory.cuh"
#include "atomic.cuh"
#include "mbarrier.cuh"
#include "cluster.cuh"
#include "tma.cuh"
#include "mma.cuh"
#include "wgmma.cuh"
