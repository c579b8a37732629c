"""Checks that a kernel can serve as another's backward pass. Their parameters are matched by name:

forward(x, w, y)    backward(x, w, y_grad, x_grad, w_grad)
"""

from __future__ import annotations

from collections.abc import Mapping

from tilec.diagnostics import CompileError
from tilec.runtime.manifest.entries import Entry, gradient_name, is_differentiable
from tilec.runtime.torch_library.signatures import Signature


def check_written_backward(kernel: Entry, name: str, built: Mapping[str, Entry]) -> None:
    if name not in built or name == kernel["name"]:
        raise CompileError(f"backward={name!r} must name another kernel of this file, with no open types or constants")
    forward, backward = Signature(kernel), Signature(built[name])
    values = {param["name"]: param for param in forward.params}
    gradients = {gradient_name(param["name"]): param for param in forward.params if is_differentiable(param)}
    if backward.takes_dim and not forward.takes_dim:
        raise CompileError(f"{name} needs dim=, but {forward.name} has none to pass on")
    for param in backward.params:
        subject = f"the parameter `{param['name']}` of {name}"
        if not (match := values.get(param["name"]) or gradients.get(param["name"])):
            hint = f"name it one of {', '.join(values | gradients)}; for scratch memory use T.alloc_global"
            raise CompileError(f"{subject} stands for nothing in {forward.name}", hint=hint)
        if problem := _mismatch(param, match):
            raise CompileError(f"{subject} {problem}")
    seeds = [key for key, param in gradients.items() if _is_result(param)]
    if not any(param["name"] in seeds for param in backward.inputs):
        raise CompileError(f"{name} must take the gradient of something that {forward.name} writes: {', '.join(seeds)}")


def _is_result(param: Entry) -> bool:
    return bool(param.get("written") or param.get("output"))


def _mismatch(param: Entry, match: Entry) -> str | None:
    is_gradient = param["name"] != match["name"]
    is_given = not is_gradient or _is_result(match)
    if (param["kind"], len(param["shape"])) != (match["kind"], len(match["shape"])):
        return f"must have the {len(match['shape'])} dimension(s) of the {match['kind']} `{match['name']}`"
    if is_given and param["dtype"] != match["dtype"]:
        return f"must have the dtype of `{match['name']}`, {match['dtype']}"
    if not is_gradient and _is_result(param):
        return "is written, but a backward kernel may write only gradients"
    if is_given and param.get("output"):
        return "is given to it, so it cannot be an output"
    if not is_given and not _is_result(param):
        return "is never written"
    return None
