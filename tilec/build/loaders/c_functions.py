"""One kernel's launch function in C: the loader's checks and its choice of variant, written out.

tc_call call = tc_begin(stream);
const tc_array x_view = tc_view(&call, x_.data, 4, 1, x_.shape, x_.strides);
tc_require(&call, y_.shape[0] == x_.shape[0], "scale: argument `y` must have the shape (n)");
if (tc_runs(&call, 9, 0, 'a')) {
  if (<the first variant fits>) { ...; tc_launch(...); return call.status; }
  ...
}
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tilec.build.loaders.c_expressions import CScope, c_string, c_type
from tilec.runtime.calls.binding import Entry, pairs_kept_apart
from tilec.runtime.calls.plan import misfit, shared_bytes
from tilec.runtime.cuda.gpu import FLOAT_MAP_TYPES
from tilec.runtime.device import parse_arch
from tilec.runtime.dtypes import ITEMSIZES, NARROW_FLOATS, integer_range, is_float
from tilec.runtime.manifest.expressions import describe
from tilec.runtime.torch_library.signatures import gradient_name


def array_type(param: Entry) -> str:
    return f"{param['dtype']}_{len(param['shape'])}d"


class LaunchFunction:
    """`code_of` gives the C expression for a launch's `tc_code*`. `cuda` is the version that the code needs."""

    def __init__(self, kernel: Entry, direction: str, code_of: Callable[[Entry], str], cuda: int) -> None:
        self._name, self._code_of, self._cuda = kernel["name"], code_of, cuda
        self._is_backward = direction == "backward"
        self._primals = {param["name"]: param for param in kernel["params"]}
        self._variants = [variant for variant in kernel["variants"] if variant["direction"] == direction]
        self._takes_dim = self._variants[0]["dim"] is not None
        self._scope = CScope()
        self.params = [param for param in kernel["params"] if not (self._is_backward and param.get("output"))]
        self.gradients: Sequence[Entry] = self._variants[0]["gradients"]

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
        yield "tc_call call = tc_begin(stream);"
        for param in (param for param in self.params if param["kind"] == "scalar"):
            yield f"(void){self.c_name(param)};"
            for index, symbol in enumerate(param["symbols"]):
                scope.symbols[symbol] = self.c_name(param) + (f"[{index}]" if param["shape"] else "")
                scope.scalar_types[symbol] = param["dtype"]
        arrays = [param for param in self.params if param["kind"] == "array"]
        inputs = [param for param in (*arrays, *self.gradients) if not param.get("output")]
        for group in (inputs, [param for param in arrays if param.get("output")]):
            for param in group:
                yield from self._view(param)
            self._learn_sizes(group)
        for param in arrays:
            yield from self._size_checks(param, param["shape"], self._subject(param))
        for param in self.gradients:
            yield from self._gradient_checks(param)
        if self._takes_dim:
            yield from self._dim_checks()
        yield "if (call.status) return call.status;"

        archs = sorted({variant["arch"] for variant in self._variants}, key=parse_arch, reverse=True)
        for arch in archs:
            (major, minor), suffix = parse_arch(arch)
            variants = [variant for variant in self._variants if variant["arch"] == arch]
            lines = [line for variant in variants for line in self._variant(variant, scope.copy())]
            if (last := variants[-1])["requires"]:
                lines.append(_require(f"call.max_shared_bytes < {shared_bytes(last)}", misfit(self._name, last)))
            reason = f"{self._name} needs more shared memory than this GPU has: build it with the GPU's --arch"
            ending = _failure("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", reason)
            yield ""
            yield from _braced(
                f"if (tc_runs(&call, {major}, {minor}, {repr(suffix) if suffix else 0}))", lines + ending
            )
        reason = f"{self._name} was built for {' and '.join(archs[::-1])}: build it with this GPU's --arch"
        yield from _failure("CUDA_ERROR_NO_BINARY_FOR_GPU", reason)

    # Arguments.

    def _subject(self, param: Entry) -> str:
        what = f"the gradient of `{param['of']}`" if "of" in param else f"argument `{param['name']}`"
        return f"{self._name}: {what}"

    def _view(self, param: Entry) -> Iterator[str]:
        scope, own, subject = self._scope, self.c_name(param), self._subject(param)
        view = scope.array(param["name"])
        layout = f"{ITEMSIZES[param['dtype']]}, {len(param['shape'])}, {own}.shape, {own}.strides"
        yield f"const tc_array {view} = tc_view(&call, {own}.data, {layout});"
        yield _require(f"tc_is_aligned(&{view})", f"{subject} is null, or not aligned to its elements")
        if param["written"] and ("of" in param or not self._is_backward):
            yield _require(f"!tc_repeats(&{view})", f"{subject} repeats elements, but the kernel writes to it")

    def _learn_sizes(self, arrays: Sequence[Entry]) -> None:
        """A symbol is an extent if it can be, and otherwise the first of its strides that reaches an element."""
        scope = self._scope
        strides: dict[str, list[tuple[Entry, int]]] = {}
        for param in arrays:
            for axis, (extent, stride) in enumerate(zip(param["shape"], param["strides"], strict=True)):
                if isinstance(extent, str):
                    scope.symbols.setdefault(extent, f"{self.c_name(param)}.shape[{axis}]")
                if isinstance(stride, str):
                    strides.setdefault(stride, []).append((param, axis))
        for symbol, places in strides.items():
            texts = [f"{self.c_name(param)}.strides[{axis}]" for param, axis in places]
            tests = [f"tc_stride_tells(&{scope.array(param['name'])}, {axis})" for param, axis in places]
            choices = "".join(f"{test} ? {text} : " for test, text in zip(tests, texts, strict=True))
            scope.symbols.setdefault(symbol, f"({choices}{texts[0]})" if len(places) > 1 else texts[0])

    def _size_checks(self, param: Entry, shape: Sequence[object], subject: str, excuse: str = "") -> Iterator[str]:
        scope, own = self._scope, self.c_name(param)
        extents = [
            f"{own}.shape[{axis}] == {wanted}"
            for axis, wanted in enumerate(map(scope.text, shape))
            if wanted != f"{own}.shape[{axis}]"
        ]
        strides = [
            f"tc_has_stride(&{scope.array(param['name'])}, {axis}, {wanted})"
            for axis, wanted in enumerate(map(scope.text, param["strides"]))
            if wanted != f"{own}.strides[{axis}]"
        ]
        for conditions, what, sizes in ((extents, "shape", shape), (strides, "strides", param["strides"])):
            if conditions:
                condition = f"{excuse} || ({' && '.join(conditions)})" if excuse else " && ".join(conditions)
                yield _require(condition, f"{subject} must have the {what} ({', '.join(map(describe, sizes))})")

    def _gradient_checks(self, param: Entry) -> Iterator[str]:
        """A gradient that is left out has no data, and so by the check of its view no elements."""
        excuse = f"!{self.c_name(param)}.data"
        return self._size_checks(param, self._primals[param["of"]]["shape"], self._subject(param), excuse)

    def _dim_checks(self) -> Iterator[str]:
        lengths = sorted({len(variant["dim"]) for variant in self._variants})
        reason = f"{self._name}: dim must have length {' or '.join(map(str, lengths))}"
        yield _require(" || ".join(f"dim.length == {length}" for length in lengths), reason)
        yield "for (int axis = 0; !call.status && axis < dim.length; ++axis)"
        yield "  " + _require("dim.extents[axis] >= 0", f"{self._name}: dim cannot be negative")

    # Variants.

    def _variant(self, variant: Entry, scope: CScope) -> Iterator[str]:
        scope.symbols |= {symbol: f"dim.extents[{axis}]" for axis, symbol in enumerate(variant["dim"] or ())}
        workspaces = [scope.array(workspace["name"]) for workspace in variant["workspaces"]]
        conditions = [f"call.max_shared_bytes >= {shared_bytes(variant)}"]
        conditions += [f"dim.length == {len(variant['dim'])}"] if self._takes_dim else []

        steps = [f"tc_allocate(&call, &{workspace});" for workspace in workspaces]
        for one, other, problem in pairs_kept_apart(self._primals.values(), variant):
            reason = f"{self._name}: {problem.splitlines()[0]}"
            steps.insert(0, _require(f"tc_apart(&{scope.array(one)}, &{scope.array(other)})", reason))
        for number, launch in enumerate(variant["launches"]):
            steps += self._launch(launch, f"grid{number}", scope)
        steps += [*(f"tc_free(&call, &{workspace});" for workspace in workspaces), "return call.status;"]
        if requires := [scope.text(condition) for condition in variant["requires"]]:
            *first, last = [f"if ({requires[0]}", *(f"    && {condition}" for condition in requires[1:])]
            steps = [*first, *_braced(f"{last})", steps)]
        layouts = [line for workspace in variant["workspaces"] for line in _workspace(workspace, scope)]
        yield from _braced(f"if ({' && '.join(conditions)})", layouts + steps)

    def _launch(self, launch: Entry, grid: str, scope: CScope) -> Iterator[str]:
        lines = [
            line
            for index, argument in enumerate(launch["arguments"])
            for line in self._argument(index, argument, launch, scope)
        ]
        addresses = ", ".join(f"&argument{index}" for index in range(len(launch["arguments"])))
        lines.append(f"void* arguments[] = {{{addresses or 'NULL'}}};")
        lines.append(f"tc_launch(&call, {self._code_of(launch)}, {self._cuda}, {grid}, arguments);")
        yield f"const int64_t {grid}[3] = {{{', '.join(map(scope.text, launch['grid']))}}};"
        yield from _braced(f"if (tc_has_blocks(&call, {grid}))", lines)

    def _argument(self, index: int, argument: Entry, launch: Entry, scope: CScope) -> Iterator[str]:
        kind, value = argument["type"], argument["value"]
        if kind == "tensor_map":
            tensor_map = launch["tensor_maps"][value]
            array = scope.array(tensor_map["array"])
            yield f"tc_tensor_map argument{index};"
            yield f"const uint32_t box{index}[] = {{{', '.join(map(str, tensor_map['box']))}}};"
            kind = FLOAT_MAP_TYPES[tensor_map["adds"]] if "adds" in tensor_map else f"{array}.itemsize / 2"
            yield f"tc_encode(&call, &argument{index}, &{array}, {kind}, box{index}, {tensor_map['swizzle']});"
            return
        if kind == "pointer":
            text = f"{scope.array(value[1])}.address"
        elif kind in NARROW_FLOATS:
            text = f"tc_float_bits({scope.text(value)}, {', '.join(str(int(n)) for n in NARROW_FLOATS[kind])})"
        elif isinstance(value, str) and scope.scalar_types.get(value) == kind:
            text = scope.symbols[value]
        elif is_float(kind) or kind == "int64":
            text = scope.text(value)
        else:
            allowed, reason = integer_range(kind), f"{self._name}: `{describe(value)}` does not fit in {kind}"
            bounds = f"{scope.text(allowed[0])}, {scope.text(allowed[-1])}"
            text = f"tc_within(&call, {scope.text(value)}, {bounds}, {c_string(reason)})"
        yield f"{c_type(kind)} argument{index} = ({c_type(kind)}){text};"


def _workspace(workspace: Entry, scope: CScope) -> Iterator[str]:
    view, rank = scope.array(workspace["name"]), len(workspace["shape"])
    shape = ", ".join(map(scope.text, workspace["shape"])) or "0"
    yield f"int64_t {view}_shape[] = {{{shape}}}, {view}_strides[{max(rank, 1)}] = {{0}};"
    yield f"tc_dense_strides({rank}, {view}_shape, {view}_strides);"
    layout = f"{ITEMSIZES[workspace['dtype']]}, {rank}, {view}_shape, {view}_strides"
    yield f"tc_array {view} = tc_view(&call, NULL, {layout});"


def _require(condition: str, reason: str) -> str:
    return f"tc_require(&call, {condition}, {c_string(reason)});"


def _failure(status: str, reason: str) -> list[str]:
    return [f"tc_note(&call, {status}, {c_string(reason)});", "return call.status;"]


def _braced(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{", *(f"  {line}" for line in lines), "}"]
