"""From a forward program to its backward one.

A program of one kernel gives one kernel. Where several pass values through workspaces, the backward program first
fills again the workspaces that it needs, then clears their gradients, and then runs the adjoints, last first.
"""

from __future__ import annotations

import contextvars
import functools
import math
from collections.abc import Collection, Mapping, Sequence

from tilec import ir
from tilec.autodiff.activity import active_leaves
from tilec.autodiff.checkpoints import Tapes
from tilec.autodiff.coordinates import arrays_written_by_owners
from tilec.autodiff.effects import is_global
from tilec.autodiff.elementwise import clearing
from tilec.autodiff.gradients import LONGEST_SUM, Gradients, gradient_name, gradient_type
from tilec.autodiff.narrow import additions, around_sums, is_narrow, kept_apart
from tilec.autodiff.normalise import normalise
from tilec.autodiff.prune import prune, raise_refusals
from tilec.autodiff.replay import mark_lost_reads, replay
from tilec.autodiff.rules import RULES
from tilec.autodiff.rules.custom import written_adjoints
from tilec.autodiff.seeds import load_seeds_early
from tilec.autodiff.sweep import Sweep
from tilec.autodiff.zeros import skip_zeros
from tilec.diagnostics import CompileError
from tilec.ir.program import Derivation


def differentiate(
    program: ir.Program,
    wrt: Collection[str] | None = None,
    *,
    wide: bool = False,
    stand_for: Mapping[ir.Buffer, ir.Buffer] | None = None,
) -> ir.Program:
    """The program that turns the gradients of what `program` writes into those of what it reads.

    `wrt` names the arrays that have gradients, inputs and outputs alike; by default, all that hold floats. The result
    takes the forward arguments as the forward launch left them, and then those gradients. With `wide`, those of 16-bit
    arrays are float32. An array in `stand_for` uses the gradient of the one that it stands for.
    """
    program = program.inlined()
    arrays = [param for param in program.params if isinstance(param, ir.ArrayParam)]
    if program.direction != "forward":
        raise CompileError(f"`{program.name}` is a backward pass, and has no gradient of its own", program.location)
    if unknown := sorted(set(wrt or ()) - {param.name for param in arrays}):
        raise CompileError(f"`{program.name}` has no array named `{unknown[0]}`", program.location)
    chosen = [param for param in arrays if param.buffer.dtype.is_float and (wrt is None or param.name in wrt)]
    params = {param.buffer: _gradient_param(param, program, wide) for param in chosen}
    derive = functools.partial(_backward, program, params, stand_for or {})
    context = contextvars.copy_context()  # in which the front end compiles a user's adjoint
    derivation = Derivation(
        program,
        tuple(f"{buffer.name} for {other.name}" for buffer, other in (stand_for or {}).items()),
        written_adjoints=lambda: context.copy().run(written_adjoints, program),
        plain=lambda: context.copy().run(derive, (), plain=True)[0],
    )

    def finished(backward: ir.Program, tapes: Sequence[Tapes]) -> ir.Program:
        for own in tapes:
            backward = own.placed(backward)
        return backward.replace(derivation=derivation)

    direct, tapes = derive(())
    symbols = set(ir.launch_symbols(direct))
    gradients = [param.buffer for param in params.values() if is_narrow(param.buffer.dtype)]
    counts = {gradient: additions(direct.kernels, gradient, symbols) for gradient in gradients}
    summed = [gradient for gradient, count in counts.items() if count is None or ir.constant_of(count) not in (0, 1)]
    if not summed:
        return finished(direct, tapes)
    apart = kept_apart(program, {primal: param.buffer for primal, param in params.items()}, summed)
    return finished(*derive(summed)).replace(apart=apart)


def _backward(
    program: ir.Program,
    params: Mapping[ir.Buffer, ir.ArrayParam],
    stand_for: Mapping[ir.Buffer, ir.Buffer],
    summed: Sequence[ir.Buffer],
    plain: bool = False,
) -> tuple[ir.Program, list[Tapes]]:
    """The gradients in `summed` are gathered in float32 workspaces. `plain` is only what the rules make."""
    # The backward launch is given no outputs that the launcher allocates, so those are scratch like the workspaces.
    outputs = [param for param in program.params if isinstance(param, ir.ArrayParam) and param.output]
    stand_ins = {param.buffer: _workspace_like(param.buffer, param.name) for param in outputs}
    scratch = [*program.workspaces, *stand_ins]
    sums = {gradient: _workspace_like(gradient, gradient.name, ir.f32) for gradient in summed}
    buffers = {primal: sums.get(param.buffer, param.buffer) for primal, param in params.items()}
    buffers |= {buffer: buffers[other] for buffer, other in stand_for.items() if other in buffers}
    forward = [k.replace(body=normalise(k.body, k.block_dim, lazy=not plain)) for k in program.kernels]
    active = active_leaves(_joined(forward), buffers, program.workspaces)
    scratch_gradients = {
        buffer: _workspace_like(buffer, gradient_name(buffer.name), gradient_type(buffer.dtype))
        for buffer in program.workspaces
        if buffer in active
    }

    symbols = set(ir.launch_symbols(program))
    adjoints, tapes = _adjoints(mark_lost_reads(forward), active, buffers | scratch_gradients, symbols, plain)
    refills = _refills(forward, scratch, adjoints)
    clears = [clearing(buffer, program.location) for buffer in scratch_gradients.values()]
    written = {params[buffer].buffer for _, buffer in _global_writes(_joined(forward)) if buffer in params}
    shapes = {param.buffer: primal.shape for primal, param in params.items()}
    around = [around_sums(gradient, own, gradient in written, shapes[gradient]) for gradient, own in sums.items()]
    before, after = [first for first, _ in around], [last for _, last in around]
    kernels = ir.substitute((*refills, *clears, *before, *adjoints, *after), stand_ins)
    raise_refusals(_joined(kernels))
    used = set(ir.find(kernels, ir.Buffer))
    workspaces = (*program.workspaces, *stand_ins.values(), *scratch_gradients.values(), *sums.values())
    backward = program.replace(
        params=(*program.params, *params.values()),
        kernels=tuple(kernel.replace(body=ir.rewrite(kernel.body, _without_marks)) for kernel in kernels),
        workspaces=tuple(buffer for buffer in workspaces if buffer in used),
        sums=tuple((own, gradient) for gradient, own in sums.items() if gradient not in written),
        direction="backward",
    )
    return backward, tapes


def pull_back(block: ir.Block, gradients: Mapping[ir.Buffer, ir.Buffer], threads: int, before: ir.Block) -> ir.Block:
    """The adjoint of a block, to stand in its place within a kernel of `threads`, after the ops `before`.

    `gradients` has a buffer for each of the block's inputs and outputs that has one, in any scope. The adjoint consumes
    those of what the block writes, and adds to those of what it reads.
    """
    kernel = ir.Kernel("", (ir.Var("blocks"),), (ir.Var("block"),), threads, normalise(block, threads, before))
    (kernel,), build = mark_lost_reads([kernel]), ir.Builder()
    active = active_leaves(kernel.body, gradients)
    kept = Gradients(build, kernel.replace(body=before + kernel.body), active, gradients, set())
    Sweep(RULES, kept, _global_writes(kernel.body)).both_ways(kernel.body)
    adjoint, _ = prune(build.finish(), gradients.values())
    raise_refusals(adjoint)
    return ir.rewrite(adjoint, _without_marks)


def _gradient_param(param: ir.ArrayParam, program: ir.Program, wide: bool) -> ir.ArrayParam:
    name, taken = gradient_name(param.name), {other.name for other in program.params}
    while name in taken:
        name += "_"
    primal = param.buffer
    dtype = gradient_type(primal.dtype) if wide else primal.dtype
    buffer = ir.global_buffer(name, dtype, [None] * len(primal.shape), location=primal.location)
    return ir.ArrayParam(buffer, dense=param.dense, gradient_of=param.name)


def _workspace_like(buffer: ir.Buffer, name: str, dtype: ir.DType | None = None) -> ir.Buffer:
    return ir.workspace(f"{name}_scratch", dtype or buffer.dtype, buffer.shape, buffer.location)


def _joined(kernels: Sequence[ir.Kernel]) -> ir.Block:
    return tuple(op for kernel in kernels for op in kernel.body)


def _global_writes(block: ir.Block) -> list[tuple[ir.Op, ir.Buffer]]:
    accesses = ((op, access) for op in ir.ops_in(block) for access in op.own_accesses())
    return [(op, access.buffer) for op, access in accesses if access.writes and is_global(access.buffer)]


def _adjoints(
    kernels: list[ir.Kernel],
    active: set[ir.Leaf],
    buffers: dict[ir.Buffer, ir.Buffer],
    symbols: set[ir.Leaf],
    plain: bool,
) -> tuple[list[ir.Kernel], list[Tapes]]:
    writes, adjoints, all_tapes = _global_writes(_joined(kernels)), list[ir.Kernel](), list[Tapes]()
    for kernel in reversed(kernels):
        build, tapes = ir.Builder(kernel.location), Tapes(kernel, symbols)
        private = set() if plain else arrays_written_by_owners(kernel)
        gradients = Gradients(build, kernel, active, buffers, symbols, math.inf if plain else LONGEST_SUM, private)
        Sweep(RULES, gradients, writes, None if plain else tapes).both_ways(kernel.body)
        block = build.finish()
        wanted = set(filter(is_global, ir.find(block, ir.Buffer))) - tapes.buffers
        body, _ = prune(block, wanted)
        if not plain:
            body = body if (simpler := skip_zeros(body)) == body else prune(simpler, wanted)[0]
            body = load_seeds_early(body, set(buffers.values()))
        name = f"{kernel.name}_backward"
        adjoints.append(kernel.replace(name=name, body=body, declared_bytes=2 * kernel.declared_bytes))
        all_tapes.append(tapes)
    return adjoints, all_tapes


def _refills(forward: list[ir.Kernel], scratch: list[ir.Buffer], adjoints: list[ir.Kernel]) -> list[ir.Kernel]:
    """As much of the forward kernels as gives the adjoints the scratch values that they read."""
    wanted: set[ir.Leaf] = {leaf for leaf in ir.find(_joined(adjoints), ir.Buffer) if leaf in scratch}
    if not wanted:
        return []
    refills = []
    for kernel in reversed(mark_lost_reads(forward, scratch)):
        body, live = prune(ir.clone(replay(kernel.body, scratch)), wanted)
        wanted |= live & set(scratch)
        if body:
            refills.append(kernel.replace(name=f"{kernel.name}_again", body=body))
    return refills[::-1]


def _without_marks(node: ir.Node) -> ir.Node:
    return node.replace(no_gradient=False) if isinstance(node, ir.Op) and node.no_gradient else node
