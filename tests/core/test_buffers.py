"""Memory is used again, but never while an array can still see it."""

import numpy as np
from fdsic_core import buffers
from hypothesis import given
from hypothesis import strategies as st

VIEWS = [
    lambda a: a,
    lambda a: a[5:][::2],
    lambda a: a.T.view()[None],
    lambda a: a.real,
    lambda a: np.asarray(memoryview(a)),
]


def test_a_freed_array_gives_its_memory_to_the_next():
    address = buffers.empty((200, 200)).ctypes.data
    assert buffers.empty((190, 190), order="F").ctypes.data == address


@given(st.lists(st.tuples(st.sampled_from([10, 128, 200, 250]), st.sampled_from([None, *VIEWS]))))
def test_a_view_keeps_its_values_whatever_is_allocated_later(steps):
    held = []
    for value, (rows, view) in enumerate(steps):
        array = buffers.copy(np.full((rows, 128), value), complex)
        if view:
            held.append((value, view(array)))
        del array
    assert all((seen == value).all() for value, seen in held)
