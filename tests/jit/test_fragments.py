from unsmear.jit.compiling import inline, kernel


@inline
def double(number):
    return 2 * number


@inline
def quadruple(number):
    return double(double(number))


@kernel
def with_a_dead_call(number):
    if number - number:
        number = double(number)
    return quadruple(number)


def test_a_function_is_linked_in_although_its_first_call_is_optimised_away():
    assert with_a_dead_call(3) == 12
