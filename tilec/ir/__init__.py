"""The one IR, which knows no dialect. Read `expr.py`, `memory.py`, `ops.py` and `tile_ops.py`, in that order."""

# ruff: noqa: F401, I001
# fmt: off
from tilec.ir.adjoint import AdjointOperands, WithAdjoint
from tilec.ir.builder import AXIS_NAMES, CHUNK, Builder
from tilec.ir.dtypes import (
    DTYPES, DType, bf16, boolean, e2m1, e4m3, e5m2, e8m0, f16, f32, f64, i4, i8, i16, i32, i64, u4, u8, u16, u32, u64,
)
from tilec.ir.expr import (
    FALSE, PRIMITIVES, THREAD, TRUE, Call, Const, Expr, Operand, Var, all_of, as_ceil_div, as_expr, bitcast, call, cast,
    ceil_div, const, constant_of, is_modular, is_wrap, select,
)
from tilec.ir.instructions import CopyEngine, GemmPlan, MmaInstruction
from tilec.ir.intrinsics import INTRINSICS, Convergence, Effects
from tilec.ir.layout import Digit, Ints, Layout, digit_values
from tilec.ir.mbarriers import (
    Arrive, AsyncCopy, AwaitCopies, AwaitPhase, CommitCopies, ExpectBytes, InitMbarriers, JoinCluster, NamedBarrier,
    TmaLoad, TmaStore,
)
from tilec.ir.memory import AXES, Buffer, Load, Scope, View, dense_strides, flatten, unflatten
from tilec.ir.node import Leaf, Node, find, rewrite, substitute, walk
from tilec.ir.ops import (
    Access, Alloc, Atomic, Block, For, If, Let, Marker, Mode, Op, OpT, Print, Store, While, accesses_in,
    clone, defined_in, global_modes, ops_in, rewrite_ops,
)
from tilec.ir.pipelines import (
    Acquire, AwaitGemms, Close, Commit, DrainGemm, Fetch, Open, PingPongArrive, PingPongWait, Pipeline, Release, Role,
    Signal, StagedStore, Wait,
)
from tilec.ir.primitives import ROUNDING_MODES
from tilec.ir.printer import show
from tilec.ir.program import (
    ArrayParam, DivergenceError, Kernel, PackedParam, Program, Remark, ScalarParam, absolute_buffer, global_buffer,
    workspace,
)
from tilec.ir.schedule import Schedule, TileOrder
from tilec.ir.thread_ops import (
    BLOCK_INDEX, GRID_SIZE, REGISTER, Address, Apply, Declare, Foreign, ForeignEffects, Intrinsic, Invoke, Named,
    Pointer, Procedure, Query, Snippet, TensorMap, rewrite_procedures,
)
from tilec.ir.tile_ops import Barrier, ClusterReduce, Combiner, Copy, Gemm, Parallel, Receive, Reduce, Scan, Send
from tilec.ir.verify import launch_symbols, verify, verify_block
