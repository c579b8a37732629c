"""What a call must satisfy, as the conditions and messages that the manifest holds and both loaders evaluate.

For `a: [m, k]` and `b: [k]`, the size `k` is read from `a`, and `b` is checked against it:

    "sizes":  {"m": ["shape", "a", 0], "k": ["shape", "a", 1]}
    "checks": [{"condition": ["==", ["shape", "b", 0], "k"],
                "message": "argument `b` has shape ({},), but must have ({},), as k = {} in `a`",
                "values": [["shape", "b", 0], "k", "k"]}]

A form's checks come before the choice of a variant, a variant's before its first launch, and a launch's before it.

They are derived here, and not in `build/`, because reading a manifest of format 1 needs them too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..dtypes import ITEMSIZES, integer_range, is_float
from .entries import Entry, rank_of
from .expressions import Expression, all_of, describe, symbols_in

MAX_GRID = (2**31 - 1, 65535, 65535)
Origins = Mapping[str, str]  # the parameter that gives each symbol its value


def with_checks(kernel: Entry) -> Entry:
    """A kernel's entry as the compiler made it, with its forms and every check added."""
    params, variants = kernel["params"], kernel["variants"]
    firsts: dict[tuple[str, int | None], Entry] = {}
    for variant in variants:
        firsts.setdefault((variant["direction"], rank_of(variant)), variant)
    forms = [describe_form(params, one["direction"], one["dim"], one["gradients"]) for one in firsts.values()]
    return {**kernel, "forms": forms, "variants": [with_variant_checks(variant, params) for variant in variants]}


def describe_form(
    params: Sequence[Entry], direction: str, dim: Sequence[str] | None, gradients: Sequence[Entry]
) -> Entry:
    """One way to call a kernel: what the caller passes beyond `params`, and what any such call must satisfy."""
    is_forward = direction == "forward"
    passed = [param for param in params if is_forward or not param.get("output")]
    sizes, origins = _sizes([*passed, *gradients])
    checks: list[Entry] = []
    for array in sorted(_arrays(passed), key=_is_output):
        subject = f"argument `{array['name']}`"
        if _is_output(array):
            checks += _shape_is_possible(array, f"output `{array['name']}`", sizes, origins)
        checks += _elements_are_usable(array, subject, is_forward and array["written"])
        checks += _layout_matches(array, array["shape"], subject, sizes, origins)
    shapes = {array["name"]: array["shape"] for array in _arrays(params)}
    for gradient in gradients:
        checks += _gradient_fits(gradient, shapes[gradient["of"]], sizes, origins)
    if dim:
        message = f"dim= cannot be negative, but is {_blanks(dim)}"
        checks.append(_check(all_of([[">=", extent, 0] for extent in dim]), message, *dim))
    return {"direction": direction, "dim": dim, "gradients": gradients, "sizes": sizes, "checks": checks}


def with_variant_checks(variant: Entry, params: Sequence[Entry]) -> Entry:
    """The compiler's `apart`, which lists pairs of gradients, becomes checks too."""
    sizes, origins = _sizes([*params, *variant["gradients"]])
    checks = [*_inputs_survive(variant, params), *_summed_gradients_are_apart(variant.get("apart", ()))]
    for workspace in variant["workspaces"]:
        checks += _shape_is_possible(workspace, f"workspace `{workspace['name']}`", sizes, origins)
    dtypes = {symbol: param["dtype"] for param in params for symbol in param.get("symbols", ())}
    dtypes |= dict.fromkeys([*sizes, *(variant["dim"] or ())], "int64")
    launches = [{**launch, "checks": [*_launch_fits(launch, dtypes, origins)]} for launch in variant["launches"]]
    return {key: value for key, value in variant.items() if key != "apart"} | {"checks": checks, "launches": launches}


def misfit(last_variant: Entry) -> str:
    conditions = " and ".join(map(describe, last_variant["requires"]))
    return f"no variant accepts these arguments, as the fallback requires {conditions}"


def _sizes(params: Sequence[Entry]) -> tuple[dict[str, Expression], Origins]:
    """A symbol is an extent if it can be, and otherwise the first of its strides that reaches an element."""
    origins = {symbol: param["name"] for param in params for symbol in param.get("symbols", ())}
    sizes: dict[str, Expression] = {}
    arrays = _arrays(params)
    for group in ([array for array in arrays if not _is_output(array)], list(filter(_is_output, arrays))):
        for symbol, places in _places(group, "shape").items():
            if symbol not in origins:
                sizes[symbol], origins[symbol] = ["shape", *places[0]], places[0][0]
        for symbol, places in _places(group, "strides").items():
            if symbol not in origins:
                sizes[symbol], origins[symbol] = _telling_stride(places), places[0][0]
    return sizes, origins


def _places(arrays: Iterable[Entry], key: str) -> dict[str, list[tuple[str, int]]]:
    places: dict[str, list[tuple[str, int]]] = {}
    for array in arrays:
        for axis, size in enumerate(array[key]):
            if isinstance(size, str):
                places.setdefault(size, []).append((array["name"], axis))
    return places


def _telling_stride(places: Sequence[tuple[str, int]]) -> Expression:
    """It halves the list, so that the expression stays shallow however many arrays share the symbol."""
    if not (half := len(places) // 2):
        return ["stride", *places[0]]
    idle = [["or", ["==", ["shape", name, axis], 1], _is_empty(name)] for name, axis in places[:half]]
    return ["if", all_of(idle), _telling_stride(places[half:]), _telling_stride(places[:half])]


def _elements_are_usable(array: Entry, subject: str, is_written: bool) -> Iterator[Entry]:
    name, strides = array["name"], _each_axis("stride", array)
    if (itemsize := ITEMSIZES[array["dtype"]]) > 1:
        is_aligned = ["or", _is_empty(name), ["==", ["%", ["address", name], itemsize], 0]]
        yield _check(is_aligned, f"{subject} is not aligned to the {itemsize} bytes of its elements")
    if is_written and strides:
        is_injective = ["or", all_of([["!=", stride, 0] for stride in strides]), _is_empty(name)]
        message = f"{subject} repeats elements (its strides are {_blanks(strides)}), but the kernel writes to it"
        yield _check(is_injective, message, *strides)


def _layout_matches(
    array: Entry, shape: Sequence[Expression], subject: str, sizes: Entry, origins: Origins
) -> list[Entry]:
    """No stride of an empty array, or of an axis of extent 1, can be wrong."""
    name, extents, strides = array["name"], _each_axis("shape", array), _each_axis("stride", array)

    def is_open(own: Expression, wanted: Expression) -> bool:
        return not isinstance(wanted, str) or sizes.get(wanted) != own

    checks = []
    if tests := [["==", *pair] for pair in zip(extents, shape, strict=True) if is_open(*pair)]:
        text, values = _explained(shape, origins, name)
        message = f"{subject} has shape {_blanks(extents)}, but must have {text}"
        checks.append(_check(all_of(tests), message, *extents, *values))
    axes = zip(extents, strides, array["strides"], strict=True)
    if tests := [["or", ["==", *pair], ["==", extent, 1]] for extent, *pair in axes if is_open(*pair)]:
        text, values = _explained(array["strides"], origins, name)
        message = f"{subject} has strides {_blanks(strides)}, but must have {text}\nhint: pass a contiguous copy"
        checks.append(_check(["or", all_of(tests), _is_empty(name)], message, *strides, *values))
    return checks


def _gradient_fits(gradient: Entry, shape: Sequence[Expression], sizes: Entry, origins: Origins) -> Iterator[Entry]:
    subject, is_given = f"the gradient of `{gradient['of']}`", ["given", gradient["name"]]
    if not shape:
        yield _check(is_given, f"{subject} cannot be left out, as it has no axes\nhint: pass one that holds zero")
    for check in _layout_matches(gradient, shape, subject, sizes, origins):
        yield {**check, "condition": ["or", ["not", is_given], check["condition"]]}
    yield from _elements_are_usable(gradient, subject, gradient["written"])


def _shape_is_possible(array: Entry, subject: str, sizes: Entry, origins: Origins) -> Iterator[Entry]:
    computed = [extent for extent in array["shape"] if isinstance(extent, list | str)]
    if tests := [[">=", extent, 0] for extent in computed if isinstance(extent, list) or extent not in sizes]:
        text, values = _explained(array["shape"], origins, array["name"])
        yield _check(all_of(tests), f"{subject} cannot have the shape {text}", *values)


def _inputs_survive(variant: Entry, params: Sequence[Entry]) -> Iterator[Entry]:
    """In `square(a, a)`, the forward call wrote over the values that the backward pass must read."""
    if variant["direction"] != "backward":
        return
    read = {tensor_map["array"] for launch in variant["launches"] for tensor_map in launch["tensor_maps"]}
    arguments = [argument for launch in variant["launches"] for argument in launch["arguments"]]
    read |= {argument["value"][1] for argument in arguments if argument["type"] == "pointer"}
    inputs = [array for array in _arrays(params) if not _is_output(array)]
    written = [array["name"] for array in inputs if array["written"]]
    groups = [[array["name"]] for array in inputs if array["name"] in read]
    groups += filter(None, [[name for name in written if name not in read]])  # these may overlap each other
    if written and len(groups) > 1:
        why = "so it overwrote what the backward pass needs\nhint: have the kernel write to another array"
        yield _check(["apart", groups, written], f"`{{}}` overlaps `{{}}`, {why}")


def _summed_gradients_are_apart(pairs: Iterable[Sequence[str]]) -> Iterator[Entry]:
    """Gradients that must keep clear of the same others share a check."""
    others: dict[str, set[str]] = {}
    for name, other in pairs:
        others.setdefault(name, set()).add(other)
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, avoided in others.items():
        groups.setdefault(tuple(sorted(avoided)), []).append(name)
    why = "and each 16-bit gradient is summed by itself\nhint: give each its own gradient, or use float32"
    for second, first in groups.items():
        yield _check(["apart", [first, list(second)], first], f"`{{}}` overlaps `{{}}`, {why}")


def _launch_fits(launch: Entry, dtypes: Mapping[str, str], origins: Origins) -> Iterator[Entry]:
    """`dtypes` has the type in which each symbol arrives."""
    grid = launch["grid"]
    axes = zip(grid, MAX_GRID, strict=True)
    if tests := [["within", extent, 0, most] for extent, most in axes if type(extent) is not int or extent > most]:
        yield _check(all_of(tests), f"a grid of {_blanks(grid)} blocks is more than CUDA's limit of {MAX_GRID}", *grid)
    for argument in launch["arguments"]:
        dtype, value = argument["type"], argument["value"]
        symbol = value if isinstance(value, str) else ""
        if dtype in ("pointer", "tensor_map", dtypes.get(symbol)) or is_float(dtype):
            continue
        origin, allowed = origins.get(symbol, symbol), integer_range(dtype)
        subject = f"`{describe(value)}`" + f" of argument `{origin}`" * (origin != symbol)
        message = f"{subject} is {{}}, which does not fit in {dtype}"
        yield _check(["within", value, allowed[0], allowed[-1]], message, value)


def _check(condition: Expression, message: str, *values: Expression) -> Entry:
    return {"condition": condition, "message": message, "values": list(values)}


def _explained(wanted: Sequence[Expression], origins: Origins, own_name: str) -> tuple[str, list[Expression]]:
    """For example "({}, {}), as k = {} in `a`", and what fills its blanks."""
    symbols = dict.fromkeys(symbol for size in wanted for symbol in symbols_in(size))
    foreign = [symbol for symbol in symbols if origins.get(symbol, own_name) != own_name]
    reasons = " and ".join(f"{symbol} = {{}} in `{origins[symbol]}`" for symbol in foreign)
    return _blanks(wanted) + (reasons and f", as {reasons}"), [*wanted, *foreign]


def _blanks(values: Sequence[object]) -> str:
    return "({},)" if len(values) == 1 else f"({', '.join(['{}'] * len(values))})"


def _each_axis(operator: str, array: Entry) -> list[Expression]:
    return [[operator, array["name"], axis] for axis in range(len(array["shape"]))]


def _is_empty(name: str) -> Expression:
    return ["==", ["span", name], 0]


def _is_output(param: Entry) -> bool:
    return bool(param.get("output"))


def _arrays(params: Iterable[Entry]) -> list[Entry]:
    return [param for param in params if param["kind"] == "array"]
