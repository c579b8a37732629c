"""Whatever goes wrong is a CompileError at the user's span, and is still the kind of error that it was."""

import pytest

from tilec import ir
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.frontend import Dialect, Function, Stage


def failure(function, kind=CompileError):
    with pytest.raises(kind) as caught, Stage(Dialect()) as stage:
        stage.inline(Function.of(function), {"x": stage.dialect.wrap(ir.Var("x"))})
    assert isinstance(caught.value, CompileError)
    return caught.value


def underlined(location):
    return location.text[location.column : location.end_column]


def test_unknown_name_gets_a_suggestion():
    def kernel(x):
        length = 4
        return x + lenght + length  # noqa: F821

    error = failure(kernel, NameError)
    assert (underlined(error.location), error.hint) == ("lenght", "did you mean `length`?")


def test_unknown_attribute_gets_a_suggestion():
    def kernel(x):
        import math

        return x + math.sqtr(4)

    error = failure(kernel, AttributeError)
    assert (underlined(error.location), error.hint) == ("math.sqtr", "did you mean `sqrt`?")


def test_error_in_a_plain_helper_points_into_it_and_at_the_call():
    def helper(value):
        return [1, 2][5] + value

    def kernel(x):
        return 1 + helper(x)

    location = failure(kernel, IndexError).location
    assert (underlined(location), location.function) == ("[1, 2][5]", "helper")
    assert underlined(location.caller) == "helper(x)"


def test_inlined_calls_form_a_chain():
    def kernel(x):
        def inner(value):
            return 1 if value else len(value)

        def outer(value):
            return inner(value)

        return outer(x)

    error = failure(kernel, TypeError)
    assert [line.split()[-1] for line in str(error).splitlines() if "called from" in line] == ["outer", "kernel"]


def test_branching_in_a_plain_helper_is_explained():
    def helper(value):
        return 1 if value > 0 else 2

    error = failure(lambda x: helper(x), TypeError)
    assert "known only at run time" in error.message
    assert "plain Python functions" in error.hint


def test_columns_count_characters():
    def kernel(x):
        größe = "é"
        return größe, x, unknown  # noqa: F821

    assert underlined(failure(kernel).location) == "unknown"


def uses_try(x):
    try:
        return x
    finally:
        pass


def uses_yield(x):
    yield x


def uses_global(x):
    global anything


def uses_loop_else(x):
    for _ in ():
        pass
    else:
        return x


def binds_in_an_operand(x):
    return x > 0 and (y := 1) and y


def assigns_outwards_in_a_branch(x):
    count = 0

    def bump():
        nonlocal count
        count += 1

    if x > 0:
        bump()


@pytest.mark.parametrize(
    ("function", "word"),
    [
        (binds_in_an_operand, ":="),
        (assigns_outwards_in_a_branch, "nonlocal"),
        (uses_try, "try"),
        (uses_yield, "yield"),
        (uses_global, "global"),
        (uses_loop_else, "else"),
    ],
)
def test_unsupported_python_is_named(function, word):
    assert f"`{word}`" in failure(function, UnsupportedError).message


def test_failed_assertion_and_raise_keep_their_kind():
    def asserts(x):
        assert 2 < 1, "too small"

    def raises(x):
        raise ValueError(f"no {x}")

    assert failure(asserts, AssertionError).message == "too small"
    assert failure(raises, ValueError).message == "no x"


def test_value_returned_on_some_paths_only():
    def kernel(x):
        if x > 0:
            return 1

    assert "some paths only" in failure(kernel, TypeError).message


def test_binding_that_a_break_may_skip():
    def kernel(x):
        for k in (1, 2):
            if x == k:
                break
            found = k
        return found

    assert failure(kernel, NameError).hint == "give `found` a value before the loop"


def test_endless_recursion_is_refused():
    def kernel(x):
        def deeper(value):
            return deeper(value + 1)

        return deeper(x)

    error = failure(kernel)
    assert "nested more than 64 deep" in error.message


@pytest.mark.parametrize("count", [10**6, 10**30])
def test_huge_unrolling_is_refused(count):
    def kernel(x):
        for _ in range(count):
            pass

    assert "unrolled more than" in failure(kernel).message


def test_nested_unrolling_is_refused():
    def kernel(x):
        return [0 for _ in range(10**4) for _ in range(10**4)]

    assert "unrolls to more than" in failure(kernel).message


def test_a_loop_is_not_refused_for_steps_that_it_will_not_take():
    def kernel(x):
        def long():
            return [0 for _ in range(1000)]

        for step in [long] * 4 + [lambda: 0] * 100:
            step()
        return missing  # noqa: F821

    assert "missing" in failure(kernel).message
