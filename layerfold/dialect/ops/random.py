"""Layers that give random numbers."""

from enum import StrEnum, auto
from typing import ClassVar

from layerfold.dialect.encoding import OpenSize, OpenSizes
from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import FLOAT32, INT32, TensorType, require
from layerfold.support.seeds import KEY_WORDS


class Distribution(StrEnum):
    NORMAL = auto()
    UNIFORM = auto()


class Random(Op, name="random"):
    """New float32 numbers each time that it runs: `uniform` between 0 and 1, or standard `normal`.

    They follow from the seed of the Session or of `evaluate`, unless its own `seed` is 0 or more.
    """

    shape: OpenSizes
    distribution: Distribution = Distribution.UNIFORM
    seed: int = -1

    has_effect: ClassVar[bool] = True

    def infer(self) -> TensorType:
        return TensorType(self.shape, FLOAT32)


class Threefry(Op, name="threefry"):
    """`count` float32 numbers, uniform between 0 and 1, that follow from the four int32 of `key`.

    For the key `(a, b, c, d)`, number `i` comes of the first word that Threefry-2x32-20 gives for
    the key `(a + d, b)` and the counter `(i, c)`. It is `(word // 2**9 + 0.5) / 2**23`.
    """

    key: Operand
    count: OpenSize

    def infer(self) -> TensorType:
        wanted = TensorType((KEY_WORDS,), INT32)
        require(self.key.type == wanted, f"its key must be {wanted}, not {self.key.type}")
        return TensorType((self.count,), FLOAT32)
