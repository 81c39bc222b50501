import sys

import pytest

import layerfold as lf
from layerfold.tools.main import main


@pytest.fixture
def layerfold(capsys, monkeypatch, tmp_path):
    """Run the command in a scratch folder, check its exit code, and give its stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["layerfold", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        captured = capsys.readouterr()
        assert exited.value.code == code, captured
        return captured

    return run


@pytest.fixture
def chain(layerfold):
    network = lf.Network()
    x = network.input("x", lf.TensorType((4,)))
    for name in "first", "second", "third", "fourth":
        x = network.activation(x, "tanh", name=name)
    network.output("y", x)
    network.save("chain.mlir")
