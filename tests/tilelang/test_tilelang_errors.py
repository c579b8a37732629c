"""Faults in a kernel are reported at the user's line."""

import pytest

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.tilelang.language.registry import LANGUAGE


def failure(body, kind=CompileError):
    """The error from a kernel whose body is `body(X, s, f)`: a global tensor, a shared tile and a fragment."""
    with pytest.raises(kind) as caught:

        @T.prim_func
        def main(X: T.Tensor((64, 64))):
            with T.Kernel(1):
                s, f = T.alloc_shared((64, 32), "float32"), T.alloc_fragment((64, 16), "float32")
                T.macro(body)(X, s, f)

        tilelang.compile(main).get_kernel_source()
    assert isinstance(caught.value, CompileError)
    assert caught.value.location.file == __file__
    return caught.value


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda X, s, f: T.copy(X, s), ValueError, "cannot copy (64, 64) of `X` to (64, 32) of `s`"),
        (lambda X, s, f: T.copy(X[:, :], s), ValueError, "the source is longer"),
        (lambda X, s, f: T.copy(f, s[0, 20]), IndexError, "don't fit axis 1 of `s`"),
        (lambda X, s, f: T.copy(X[1:0, :], s), ValueError, "is empty"),
        (lambda X, s, f: T.copy(1, s), TypeError, "must be a tensor"),
        (lambda X, s, f: T.gemm(s, s, f), ValueError, "did you mean to switch `transpose_B`?"),
        (lambda X, s, f: T.gemm(s, s, f, transpose_B=True), ValueError, "the product is 64x64"),
        (lambda X, s, f: T.reduce_sum(s, f), ValueError, "gives (64,)"),
        (lambda X, s, f: T.reduce_bitor(s, f[:, 0]), TypeError, "needs integers"),
        (lambda X, s, f: T.cumsum(s, dim=2), ValueError, "`dim` is 2"),
        (lambda X, s, f: T.view(s, (64, 33)), ValueError, "number of bits"),
        (lambda X, s, f: X[0], IndexError, "is given 1 indices"),
        (lambda X, s, f: s[64, 0], IndexError, "outside axis 0"),
        (lambda X, s, f: X[0.5, 0], TypeError, "must be an integer"),
        (lambda X, s, f: T.get_thread_binding() / 2, TypeError, "ambiguous"),
        (lambda X, s, f: T.alloc_shared(4, "flaot32"), ValueError, "did you mean `float32`?"),
        (lambda X, s, f: T.alloc_shared((2**20, 2**20), "int8"), ValueError, "a tile holds"),
        (lambda X, s, f: T.alloc_shraed(4, "int8"), AttributeError, "did you mean `alloc_shared`?"),
        (lambda X, s, f: T.fill(s), TypeError, "fill() missing 1 required positional argument"),
        (lambda X, s, f: T.const("N"), CompileError, "belongs in a function under `tilelang.jit`"),
        (lambda X, s, f: T.fill(X, T.dynamic("n")), CompileError, "must be in some tensor's shape"),
        (lambda X, s, f: T.alloc_shared(4, "int2"), UnsupportedError, "`int2` is not supported"),
        (lambda X, s, f: T.call_packed("f"), UnsupportedError, "`T.call_packed` is not supported"),
        (lambda X, s, f: T.ptx_mma(), UnsupportedError, "`T.ptx_mma` is not supported"),
    ],
)
def test_bad_call(body, kind, words):
    error = failure(body, kind)
    assert words in f"{error.message} {error.hint}"


def read_after_its_block(X, s, f):
    for i in range(4):
        x = X[i, 0]
    X[0, 0] = x


def return_under_a_branch(X, s, f):
    if X[0, 0] > 0:
        return
    X[0, 0] = 1


def endless_while(X, s, f):
    n = 4
    while n > 0:
        X[0, 0] = n


def tile_op_in_parallel(X, s, f):
    for _ in T.Parallel(4):
        T.cumsum(s)


def break_in_parallel(X, s, f):
    for i in T.Parallel(4):
        if i == 2:
            break


def nested_kernel(X, s, f):
    with T.Kernel(1):
        pass


def value_that_outlives_its_loop(X, s, f):
    kept = []
    for i in range(4):
        kept.append(i)
    X[kept[0], 0] = 1


def own_values_in_one_element(X, s, f):
    f[0, 0] = T.get_thread_binding()
    T.copy(f, X[0, 0])


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (read_after_its_block, "X[0, 0] = x", "`x` was bound in a block that has ended"),
        (return_under_a_branch, "return", "run-time control flow"),
        (endless_while, "while n > 0:", "always true"),
        (tile_op_in_parallel, "T.cumsum(s)", "can't stand inside T.Parallel"),
        (break_in_parallel, "break", "can't be left early"),
        (nested_kernel, "with T.Kernel(1):", "can't stand inside another"),
        (value_that_outlives_its_loop, "kept.append(i)", "changes `kept`"),
        (own_values_in_one_element, "f[0, 0] = T.get_thread_binding()", "each thread stores its own value"),
    ],
)
def test_bad_statement(body, line, words):
    error = failure(body)
    assert words in error.message
    assert error.location.text.strip() == line


def test_bad_declarations():
    def untyped(X):
        pass

    def forgets_its_output():
        Y = T.empty(4)  # noqa: F841

    def works_on_the_host(X: T.Tensor(4)):
        X[0] = 1

    for function, words in [
        (untyped, "needs a tensor"),
        (forgets_its_output, "must be returned"),
        (works_on_the_host, "outside any"),
    ]:
        with pytest.raises(CompileError, match=words):
            tilelang.compile(T.prim_func(function))


def test_every_supported_builtin_is_documented():
    assert [entry.name for entry in LANGUAGE.entries.values() if entry.supported and not entry.doc] == []
