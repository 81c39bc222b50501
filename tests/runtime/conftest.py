import pytest

import layerfold as lf

# Large enough for the Session to use the caller's memory where it can.
LARGE, SMALL = (1, 120, 120, 3), (1, 4, 5, 3)


@pytest.fixture(scope="session", params=[SMALL, LARGE], ids=["small", "large"])
def difference(request):
    """A model that gives `a - b`, transposed, and `abs(a)`."""
    network = lf.Network()
    a, b = (network.input(name, lf.TensorType(request.param)) for name in "ab")
    network.output("gap", network.transpose(network.elementwise_binary(a, b, "sub"), (0, 2, 1, 3)))
    network.output("size", network.activation(a, "abs"))
    return lf.compile(network)
