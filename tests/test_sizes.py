"""Symbolic sizes and the arena, against plain integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from hotshoe.graph.sizes import SizeTable, same, value_of
from hotshoe.plugins import Arena

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
STEPS = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 20), st.integers(0, 20)), max_size=8
)
SYMBOLS = st.tuples(st.integers(0, 9), st.integers(0, 9))


def compute(steps, symbols):
    values = [*symbols, 2, -3]
    for operation, i, j in steps:
        a, b = values[i % len(values)], values[j % len(values)]
        values.append(
            0 if operation in (operator.floordiv, operator.mod) and b == 0 else operation(a, b)
        )
    return values


@settings(max_examples=500)
@given(STEPS, SYMBOLS, SYMBOLS)
def test_where_the_guards_hold_every_size_is_right(steps, first, later):
    table = SizeTable()
    sizes = compute(steps, [table.symbol(value) for value in first])
    for symbols in (first, later):
        values = table.evaluate(symbols)
        if values is None:
            assert symbols != first
        else:
            assert [value_of(size, values) for size in sizes] == compute(steps, symbols)


def test_arithmetic_records_no_guard_and_looking_does():
    table = SizeTable()
    batch, length = table.symbol(1), table.symbol(8)
    assert same(batch * length * 384 // (12 * batch), 32 * length)
    assert same((length + 1) - length, 1)
    assert table.evaluate([5, 600]) is not None
    assert length <= 512
    assert table.evaluate([5, 600]) is None
    assert table.evaluate([5, 512]) is not None
    assert int(batch) == 1
    assert table.evaluate([5, 512]) is None


@settings(max_examples=200)
@given(st.lists(st.integers(-5, 9), max_size=40))
def test_the_arena_never_overlaps_and_gets_all_its_room_back(actions):
    arena, held = Arena(), []
    for action in actions:
        if action > 0:
            held.append((arena.take(action), action))
        elif held:
            arena.give_back(*held.pop(action % len(held)))
        places = [place for start, size in held for place in range(start, start + size)]
        assert len(set(places)) == len(places)
        assert all(place < arena.size for place in places)
    for block in held:
        arena.give_back(*block)
    assert arena.take(arena.size or 1) == 0
