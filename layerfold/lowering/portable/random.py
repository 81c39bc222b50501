from layerfold.dialect import Threefry
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.random import odd_numerators
from layerfold.support.seeds import KEY_WORDS


@lower_op.register
def threefry(op: Threefry, key: Tensor) -> Tensor:
    def number() -> Expr:
        words = [element(key, index).view("uint32") for index in range(KEY_WORDS)]
        numerator = odd_numerators(words, position(0).to(INT32).view("uint32"))
        return numerator.view(INT32).to(FLOAT32) * 2.0**-24

    return Loops(op.result.shape).map(number, dtype=FLOAT32).isolated()
