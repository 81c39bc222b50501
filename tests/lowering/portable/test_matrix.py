import numpy as np
import pytest

from tests.support.networks import Cases


def _products(cases, constant):
    for _ in range(6):
        (rows, depth, columns), batch = cases.shape(3, 9), cases.shape(cases.integer(0, 3), 3)
        flags, layout = [cases.pick(True, False) for _ in "lr"], cases.pick("nchw", "nchw", "nhwc")
        shapes = []
        for matrix, flag in zip(((rows, depth), (depth, columns)), flags, strict=True):
            leading = [cases.pick(1, size, size) for size in batch][cases.pick(0, 0, 1, 3) :]
            shapes.append((*leading, *matrix[:: -1 if flag else 1], *[2] * (layout == "nhwc")))
        right = cases.input(shapes[1])
        if constant and cases.pick(True, False):
            right = cases.network.constant(cases.inputs[-1], result=right.type)
        fields = {"layout": layout, "quantization": cases.quantization(0.1)}
        cases.output(cases.network.batch_mat_mul(cases.input(shapes[0]), right, *flags, **fields))
    return cases


def test_batches_of_matrices(cases):
    _products(cases, constant=True).check()


def test_plain_integers(integers):
    _products(integers, constant=False).check()


def test_weights_by_input(cases):
    operands = cases.input((3, 11)), cases.weights((11, 6), 1), cases.bias(6)
    cases.output(cases.network.fully_connected(*operands, False, quantization=cases.quantization()))
    cases.check()


def test_adjugates(seed):
    cases = Cases(seed)
    for size in 1, 2, 3, 4:
        left, right = cases.input((2, size, size)), cases.input((size, size))
        cases.output(
            cases.network.batch_mat_mul(left, right, adjoint_left=True, adjoint_right=size == 3)
        )
    cases.check()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_products_that_read_and_write_in_place(dtype):
    cases = Cases(0, dtype)
    for _ in range(6):
        perms = [tuple(cases.random.permutation(rank).tolist()) for rank in (4, 3, 4)]
        flags = cases.pick(False, True), cases.pick(False, True)
        matrices = [(5, 3)[:: -1 if flags[0] else 1], (3, 7)[:: -1 if flags[1] else 1]]
        shapes = (2, cases.pick(1, 4), *matrices[0]), (4, *matrices[1])
        operands = [
            cases.input([shape[axis] for axis in np.argsort(perm)])
            for shape, perm in zip(shapes, perms, strict=False)
        ]
        fields = dict(zip(("left_perm", "right_perm", "result_perm"), perms, strict=True))
        rescaled = {"quantization": cases.quantization(0.2)}
        cases.output(cases.network.batch_mat_mul(*operands, *flags, **fields, **rescaled))
    cases.check(cases.compiled(kernels=False))
    cases.check()
