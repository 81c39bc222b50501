"""Threefry-2x32-20, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3".

It needs no state and no 64-bit products, so each element is computed apart, on any target.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

Words = TypeVar("Words", bound=Any)
"""An array of uint32, or an expression of that type in the code being emitted."""

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key: tuple[Words, Words], counter: tuple[Words, Words]) -> tuple[Words, Words]:
    keys = *key, key[0] ^ key[1] ^ _PARITY
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = (y << bits | y >> 32 - bits) ^ x
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x, y


def odd_numerators(key: Sequence[Words], places: Words) -> Words:
    """Over 2**24, each is a float32 that is neither 0 nor 1."""
    a, b, c, d = key
    word, _ = threefry((a + d, b), (places, c))
    numerators: Words = word >> 8 | 1
    return numerators
