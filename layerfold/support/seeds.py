"""The key from which one call of a model draws all its random numbers.

It is four int32 words: two from the seed, the number of the call, and the turn of any loops.
"""

import numpy as np

from layerfold.errors import InputError
from layerfold.support.signature import Array

KEY_WORDS = 4
NEXT_CALL = np.array([0, 0, 1, 0], np.int32)
NEXT_TURN = np.array([0, 0, 0, 1], np.int32)


def check_seed(seed: int | None) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"a seed must be a whole number from 0 up, not {seed!r}")
    return seed


def first_key(seed: int | None) -> Array:
    """Without a seed, it comes of the system's entropy."""
    words = np.random.SeedSequence(check_seed(seed)).generate_state(2)
    return np.array([*words, 0, 0], np.uint32).view(np.int32)
