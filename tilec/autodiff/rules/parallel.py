"""The adjoint of a parallel loop is a parallel loop, in which each iteration is replayed and undone.

What the iterations share takes more care. The gradient of a broadcast is collected in a tile and summed afterwards,
which stays in registers and needs no atomics:

                                         parallel i, j:
    parallel i, j:                           d_t[i, j] += d_u[i, j] * scale[j]
        u[i, j] = t[i, j] * scale[j]  =>     parts[i, j] = d_u[i, j] * t[i, j]
                                         d_scale += sum(parts, axis=0)

The same goes for a scalar from outside the loop, whose sum is then given to the first thread.
"""

from __future__ import annotations

from tilec import ir
from tilec.autodiff.effects import free_leaves, is_global, is_local, written_by
from tilec.autodiff.gradients import each_element, gradient_name, gradient_type, new_buffer
from tilec.autodiff.ownership import one_per_point
from tilec.autodiff.sweep import Sweep
from tilec.diagnostics import CompileError


def reverse_parallel(sweep: Sweep, op: ir.Parallel) -> None:
    build, gradients = sweep.build, sweep.gradients
    outer = free_leaves((op,))
    if op.layout and op.layout.replicas > 1:
        if sweep.uniformity.varies(tuple(outer)):
            raise CompileError("this loop has no gradient, as several threads run each iteration", op.location)
        op = op.replace(layout=None)
    shared = [] if op.layout else [leaf for leaf in outer if leaf in gradients.active]
    scalars = [leaf for leaf in shared if isinstance(leaf, ir.Var)]
    arrays = [leaf for leaf in shared if isinstance(leaf, ir.Buffer) and is_local(leaf)]
    differs = not gradients.kernel.convergent and sweep.uniformity.varies((*scalars, *arrays))
    if differs or any(array in written_by((op,)) for array in arrays):
        message = "this loop has no gradient: it uses a thread's own value, and any thread may run any iteration"
        raise CompileError(message, op.location, hint="put the threads' values in a tile first")
    broadcasts = {} if op.layout else _broadcasts(op, gradients.active)

    parts = {
        var: new_buffer(build, gradient_name(var.name or "parts"), gradient_type(var.dtype), op.shape)
        for var in (*scalars, *broadcasts)
    }
    cells = {var: gradients.cells.pop(var) for var in scalars}
    own_gradients = {array: gradients.buffers[array] for array in arrays}
    for array in arrays:
        gradients.open(array, local=False)

    gradients.owned = _owned(sweep, op, broadcasts)
    with sweep.within(op), build.collect() as body:
        for var in broadcasts:
            sweep.gathered[var] = parts[var][op.axes]
        sweep.both_ways(op.body)
        for var in scalars:
            build.store(parts[var][op.axes], 0 if (seed := gradients.take_variable(var)) is None else seed)
        for var in broadcasts:
            if var in sweep.gathered:
                build.store(sweep.gathered.pop(var), 0)
    gradients.owned = None
    gradients.zeros.clear()
    build.emit(op.replace(body=tuple(body)))

    for var, view in broadcasts.items():
        gradients.add_to_tile(view, parts[var])
    for var, cell in cells.items():
        total = new_buffer(build, "total", cell.dtype, ())
        build.emit(ir.Reduce((parts[var],), (total,), tuple(range(len(op.shape))), ir.Combiner.of("add", cell.dtype)))
        gradients.cells[var] = cell
        _give_to_first_thread(build, cell, total)
    for array, own in own_gradients.items():
        _give_to_first_thread(build, own.whole(), gradients.buffers[array].whole())
        gradients.buffers[array] = own


def _give_to_first_thread(build: ir.Builder, local: ir.View, tile: ir.View) -> None:
    with each_element(build, local) as at:
        amount = ir.select(ir.call("eq", ir.THREAD, 0), build.let(tile[at].load()), 0)
        build.store(local[at], local[at].load() + amount)


def _broadcasts(op: ir.Parallel, active: set[ir.Leaf]) -> dict[ir.Var, ir.View]:
    """The loads that every iteration makes, and that ignore one of the axes; each as a view of the loop's shape."""
    inner = ir.defined_in(op.body)
    views = {}
    for let in op.body:
        if isinstance(let, ir.Let) and isinstance(let.value, ir.Load) and let.var in active:
            element = let.value.source
            used = ir.find(element, ir.Leaf)
            ignores_an_axis = any(
                extent > 1 and axis not in used for axis, extent in zip(op.axes, op.shape, strict=True)
            )
            if ignores_an_axis and inner.isdisjoint(used) and not is_local(element.buffer):
                indices = ir.substitute(element.indices, dict(zip(op.axes, ir.AXES, strict=False)))
                views[let.var] = element.replace(shape=op.shape, indices=indices)
    return views


def _owned(sweep: Sweep, op: ir.Parallel, broadcasts: dict[ir.Var, ir.View]) -> set[ir.Buffer]:
    """The buffers in which no two iterations reach the same element, broadcasts apart."""
    gradients, axes, inner = sweep.gradients, dict(zip(op.axes, op.shape, strict=True)), ir.defined_in(op.body)
    views: dict[ir.Buffer, list[ir.View]] = {}
    for statement in op.body:
        if not (isinstance(statement, ir.Let) and statement.var in broadcasts):
            for access in statement.accesses():
                if access.buffer in gradients.active and not is_local(access.buffer):
                    views.setdefault(access.buffer, []).append(access.view)

    def is_steady(leaf: ir.Leaf) -> bool:
        return leaf not in inner and not (op.layout and leaf in sweep.uniformity.varying)

    return {
        buffer
        for buffer, found in views.items()
        if one_per_point(found, axes, is_steady, gradients.facts)
        and (not is_global(buffer) or gradients.has_one_writer(found[0], axes))
    }
