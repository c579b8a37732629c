import tilelang
import tilelang.language as T
from window import WEIGHTS

BLOCK, REACH = 256, len(WEIGHTS) // 2


@tilelang.jit(out_idx=[1])
def smooth():
    Signal = T.Tensor((T.dynamic("length"),), "float32")

    @T.prim_func
    def main(signal: Signal, smoothed: Signal):
        """A weighted average of each element and its neighbours. Beyond its ends the signal counts as zero."""
        with T.Kernel(T.ceildiv(signal.shape[0], BLOCK), threads=128) as block:
            nearby = T.alloc_shared((BLOCK + 2 * REACH,), "float32")
            T.copy(signal[block * BLOCK - REACH], nearby)
            for i in T.Parallel(BLOCK):
                smoothed[block * BLOCK + i] = sum(weight * nearby[i + at] for at, weight in enumerate(WEIGHTS))

    return main
