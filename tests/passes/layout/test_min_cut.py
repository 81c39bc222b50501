from itertools import combinations

from hypothesis import given, settings, strategies as st

from layerfold.passes.layout.min_cut import OFF, ON, Energy

COUNT = 6
anything = st.integers(0, COUNT + 1)
terms = st.tuples(st.booleans(), st.integers(0, 9), anything, st.lists(anything, max_size=3))


@settings(max_examples=300)
@given(st.lists(terms, min_size=4, max_size=25))
def test_it_finds_the_smallest_of_the_cheapest_sets(listed):
    energy = Energy()
    free = [energy.variable() for _ in range(COUNT)]
    for is_on, *term in listed:
        (energy.if_any_on if is_on else energy.if_any_off)(*term)

    def cost(chosen):
        on = {ON, *chosen} - {OFF}
        return sum(
            price
            for is_on, price, condition, variables in listed
            if (condition in on) != is_on and any((each in on) == is_on for each in variables)
        )

    best = min((set(c) for size in range(COUNT + 1) for c in combinations(free, size)), key=cost)
    assert energy.minimize() & set(free) == best
