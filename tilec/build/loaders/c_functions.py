"""One kernel's launch function in C: the manifest's checks and its choice of variant, written out.

tc2_call call = tc2_begin(stream);
const tc2_array x_view = tc2_view(&call, x_.data, 4, 1, x_.shape, x_.strides);
if (!(y_view.shape[0] == x_view.shape[0])) tc2_refuse(&call, "scale: argument `y` has shape (%lld,), but ...", ...);
if (tc2_runs(&call, 9, 0, 'a')) {
  if (<the first variant fits>) { ...; tc2_launch(...); return call.status; }
  ...
}
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tilec.build.loaders.c_expressions import CScope, c_string, c_type
from tilec.runtime.arrays.views import NO_MEMORY
from tilec.runtime.cuda.gpu import FLOAT_MAP_TYPES
from tilec.runtime.device import parse_arch
from tilec.runtime.dtypes import ITEMSIZES, NARROW_FLOATS
from tilec.runtime.manifest.checks import misfit
from tilec.runtime.manifest.entries import Entry, gradient_name, rank_of, shared_bytes


def array_type(param: Entry) -> str:
    return f"{param['dtype']}_{len(param['shape'])}d"


class LaunchFunction:
    """`code_of` gives the C expression for a launch's `tc2_code*`. `cuda` is the version that the code needs."""

    def __init__(self, kernel: Entry, direction: str, code_of: Callable[[Entry], str], cuda: int) -> None:
        self._name, self._code_of, self._cuda = kernel["name"], code_of, cuda
        self._forms = [form for form in kernel["forms"] if form["direction"] == direction]
        self._variants = [variant for variant in kernel["variants"] if variant["direction"] == direction]
        self._takes_dim = self._forms[0]["dim"] is not None
        self._scope = CScope()
        self.params = [param for param in kernel["params"] if direction == "forward" or not param.get("output")]
        self.gradients: Sequence[Entry] = self._forms[0]["gradients"]

    def c_name(self, param: Entry) -> str:
        if "of" in param:
            return self._scope.names.of(("gradient", param["of"]), f"{gradient_name(param['of'])}_")
        return self._scope.param(param["name"])

    def declarations(self) -> list[str]:
        own = [self._declaration(param) for param in (*self.params, *self.gradients)]
        return [*own, *["tilec_dim dim"] * self._takes_dim, "CUstream stream"]

    def _declaration(self, param: Entry) -> str:
        if param["kind"] == "array":
            return f"tilec_{array_type(param)} {self.c_name(param)}"
        number = "double" if param["dtype"] in NARROW_FLOATS else c_type(param["dtype"])
        if param["shape"]:
            return f"const {number} {self.c_name(param)}[{len(param['symbols'])}]"
        return f"{number} {self.c_name(param)}"

    def body(self) -> Iterator[str]:
        scope = self._scope
        yield "tc2_call call = tc2_begin(stream);"
        for param in (param for param in self.params if param["kind"] == "scalar"):
            yield f"(void){self.c_name(param)};"
            for index, symbol in enumerate(param["symbols"]):
                scope.symbols[symbol] = self.c_name(param) + (f"[{index}]" if param["shape"] else "")
                scope.scalar_types[symbol] = param["dtype"]
        for param in (param for param in (*self.params, *self.gradients) if param["kind"] == "array"):
            yield from self._view(param)
        if not self._takes_dim:
            yield from self._form(self._forms[0], scope)
            return
        for form in self._forms:
            yield from _braced(f"if (dim.length == {rank_of(form)})", self._form(form, scope.copy()))
        lengths = " or ".join(str(rank_of(form)) for form in self._forms)
        yield from _failure("CUDA_ERROR_INVALID_VALUE", f"{self._name}: dim must have length {lengths}")

    def _view(self, param: Entry) -> Iterator[str]:
        own, view = self.c_name(param), self._scope.array(param["name"])
        subject = f"the gradient of `{param['of']}`" if "of" in param else f"argument `{param['name']}`"
        layout = f"{ITEMSIZES[param['dtype']]}, {len(param['shape'])}, {own}.shape, {own}.strides"
        yield f"const tc2_array {view} = tc2_view(&call, {own}.data, {layout});"
        yield _require(f"{own}.data || !tc2_span(&{view})", f"{self._name}: {subject} {NO_MEMORY}")

    def _checks(self, checks: Iterable[Entry], scope: CScope) -> Iterator[str]:
        for check in checks:
            condition, text = scope.text(check["condition"]), f"{self._name}: {check['message']}".replace("%", "%%")
            if check["values"]:
                blank, values = "%lld", [f"(long long){scope.text(value)}" for value in check["values"]]
            else:
                blank, values = "%s", [f"call.overlapping[{index}]" for index in range(text.count("{}"))]
            yield from scope.take_tables()
            yield f"if (!{condition})"
            yield f"  tc2_refuse({', '.join(['&call', c_string(text.replace('{}', blank)), *values])});"

    def _form(self, form: Entry, scope: CScope) -> Iterator[str]:
        scope.symbols |= {symbol: f"dim.extents[{axis}]" for axis, symbol in enumerate(form["dim"] or ())}
        for symbol, size in form["sizes"].items():
            scope.symbols[symbol] = text = scope.text(size)
            if size[0] == "if":  # a stride that several arrays share
                scope.symbols[symbol] = scope.names.of(("size", symbol), f"{symbol}_")
                yield f"const int64_t {scope.symbols[symbol]} = {text};"
        yield from self._checks(form["checks"], scope)
        yield "if (call.status) return call.status;"

        by_arch: dict[str, list[Entry]] = {}
        for variant in (variant for variant in self._variants if rank_of(variant) == rank_of(form)):
            by_arch.setdefault(variant["arch"], []).append(variant)
        archs = sorted(by_arch, key=parse_arch)
        fits = {arch: f"call.max_shared_bytes >= {max(map(shared_bytes, by_arch[arch]))}" for arch in archs}
        for position, arch in reversed(list(enumerate(archs))):
            # Code that all fits comes before code that is newer.
            older = " || ".join(f"({_runs(other)} && {fits[other]})" for other in archs[:position])
            is_best = _runs(arch) + f" && ({fits[arch]} || !({older}))" * bool(older)
            yield from _braced(f"if ({is_best})", self._first_that_fits(by_arch[arch], scope))
        reason = f"{self._name} was built for {' and '.join(archs)}: build it with this GPU's --arch"
        yield from _failure("CUDA_ERROR_NO_BINARY_FOR_GPU", reason)

    def _first_that_fits(self, variants: Sequence[Entry], scope: CScope) -> Iterator[str]:
        for variant in variants:
            lines = self._variant(
                variant, scope, is_optional=len(variant["workspaces"]) > len(variants[-1]["workspaces"])
            )
            yield from _braced(f"if (call.max_shared_bytes >= {shared_bytes(variant)})", lines)
        if (last := variants[-1])["requires"]:
            yield _require(f"call.max_shared_bytes < {shared_bytes(last)}", f"{self._name}: {misfit(last)}")
        reason = f"{self._name} needs more shared memory than this GPU has: build it with the GPU's --arch"
        yield from _failure("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", reason)

    def _variant(self, variant: Entry, scope: CScope, is_optional: bool) -> Iterator[str]:
        """An optional one is passed over if there is no room for its workspaces."""
        for workspace in variant["workspaces"]:
            yield from _workspace(workspace, scope)
        requires = [scope.text(condition) for condition in variant["requires"]]
        yield from scope.take_tables()
        if not requires:
            yield from self._launches(variant, scope, is_optional)
            return
        *first, last = [f"if ({requires[0]}", *(f"    && {condition}" for condition in requires[1:])]
        yield from first
        yield from _braced(f"{last})", self._launches(variant, scope, is_optional))

    def _launches(self, variant: Entry, scope: CScope, is_optional: bool) -> Iterator[str]:
        workspaces = [scope.array(workspace["name"]) for workspace in variant["workspaces"]]
        yield from self._checks(variant["checks"], scope)
        launches = self._in_turn(variant, scope)
        if not workspaces:
            yield from (*launches, "return call.status;")
            return
        allocations = (f"tc2_allocate(&call, &{workspace}, {str(is_optional).lower()})" for workspace in workspaces)
        yield f"const int has_room = {' && '.join(allocations)};"
        yield from _braced("if (has_room)", launches)
        yield from (f"tc2_free(&call, &{workspace});" for workspace in workspaces)
        yield "if (has_room || call.status) return call.status;"

    def _in_turn(self, variant: Entry, scope: CScope) -> Iterator[str]:
        for number, launch in enumerate(variant["launches"]):
            grid = f"grid{number}"
            yield f"const int64_t {grid}[3] = {{{', '.join(map(scope.text, launch['grid']))}}};"
            yield from _braced(f"if (tc2_has_blocks(&call, {grid}))", self._launch(launch, grid, scope))

    def _launch(self, launch: Entry, grid: str, scope: CScope) -> Iterator[str]:
        yield from self._checks(launch["checks"], scope)
        for index, argument in enumerate(launch["arguments"]):
            yield from self._argument(index, argument, launch, scope)
        addresses = ", ".join(f"&argument{index}" for index in range(len(launch["arguments"])))
        yield f"void* arguments[] = {{{addresses or 'NULL'}}};"
        manner = "cooperative" if launch.get("cooperative") else "dependent" if launch["starts_early"] else "plain"
        yield f"tc2_launch(&call, {self._code_of(launch)}, {self._cuda}, {grid}, arguments, tc2_{manner});"

    def _argument(self, index: int, argument: Entry, launch: Entry, scope: CScope) -> Iterator[str]:
        kind, value = argument["type"], argument["value"]
        if kind == "tensor_map":
            tensor_map = launch["tensor_maps"][value]
            array = scope.array(tensor_map["array"])
            if "shape" in tensor_map:
                yield f"tc2_array part{index} = {array};"
                yield f"part{index}.rank = {len(tensor_map['shape'])};"
                for key in (key for key in ("shape", "strides") if key in tensor_map):
                    yield f"const int64_t {key}{index}[] = {{{', '.join(map(scope.text, tensor_map[key]))}}};"
                    yield f"part{index}.{key} = {key}{index};"
                array = f"part{index}"
            yield f"tc2_tensor_map argument{index};"
            yield f"const uint32_t box{index}[] = {{{', '.join(map(str, tensor_map['box']))}}};"
            kind = FLOAT_MAP_TYPES[tensor_map["adds"]] if "adds" in tensor_map else f"{array}.itemsize / 2"
            yield f"tc2_encode(&call, &argument{index}, &{array}, {kind}, box{index}, {tensor_map['swizzle']});"
            return
        if kind == "pointer":
            text = f"{scope.array(value[1])}.address"
        elif kind in NARROW_FLOATS:
            text = f"tc2_float_bits({scope.text(value)}, {', '.join(str(int(n)) for n in NARROW_FLOATS[kind])})"
        elif isinstance(value, str) and scope.scalar_types.get(value) == kind:
            text = scope.symbols[value]
        else:
            text = scope.text(value)
        yield f"{c_type(kind)} argument{index} = ({c_type(kind)}){text};"


def _runs(arch: str) -> str:
    (major, minor), suffix = parse_arch(arch)
    return f"tc2_runs(&call, {major}, {minor}, {repr(suffix) if suffix else 0})"


def _workspace(workspace: Entry, scope: CScope) -> Iterator[str]:
    view, rank = scope.array(workspace["name"]), len(workspace["shape"])
    shape = ", ".join(map(scope.text, workspace["shape"])) or "0"
    yield f"int64_t {view}_shape[] = {{{shape}}}, {view}_strides[{max(rank, 1)}] = {{0}};"
    yield f"tc2_dense_strides({rank}, {view}_shape, {view}_strides);"
    layout = f"{ITEMSIZES[workspace['dtype']]}, {rank}, {view}_shape, {view}_strides"
    yield f"tc2_array {view} = tc2_view(&call, NULL, {layout});"


def _require(condition: str, reason: str) -> str:
    return f"tc2_require(&call, {condition}, {c_string(reason)});"


def _failure(status: str, reason: str) -> list[str]:
    return [f"tc2_note(&call, {status}, {c_string(reason)});", "return call.status;"]


def _braced(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{", *(f"  {line}" for line in lines), "}"]
