"""Tables and arrays as people save them."""

from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from tests.tools.echo import fed, identity


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n0.5,1250.25,-2\n3,4,5",
        "Run 7; of 2024\n\nRows,2\nx,y,z\nm,-,1/s\n0.5,1250.25,-2\n3,4,5\n,,\n",
        "2024 results\nx y z\n0.5 1250.25 -2\n3 4 5",
        "\ufeffsep=;\r\nx;y;z\r\n0,5;1250,25;-2\r\n3;4;5\r\n",
        "sep=|\n0.5|1250.25|-2\n3|4|5",
        "0,5;1.250,25;\u22122;\n3;4;5;",
        "0,5;1\u00a0250,25;-2\n3;4;5",
        "0,5\t1,25025E3\t-2\n3\t4\t5",
        "0,5 1250,25 -2\n3 4 5",
        '"0,5","1250,25",-2\n3,4,5',
        '0.5,"1,250.25",-2\n3,4,5',
        ",0,1,2\n0,0.5,1250.25,-2\n1,3,4,5",
        '"","x","y","z"\n"a",0.5,1250.25,-2\n"b",3,4,5',
        "```csv\n0.5, 1250.25, -2,\n3, 4, 5\n```",
        "0.5,1250.25,-2;3,4,5",
        "[[0.5 1250.25\n  -2]\n [3 4\n  5]]",
        "0.5 1250.25\n-2\n3 4\n5",
        "0.5 1250.25 -2 3\n4 5",
        "0.5\n1250.25\n-2\n3\n4\n5",
        "0.5\t\t1250.25\t-2\n3\t4\t5",
    ],
)
def test_an_ordinary_table_gives_the_clean_ones_numbers(layerfold, text):
    identity(lf.TensorType((1, 2, 3)))
    Path("a.csv").write_bytes(text.encode())
    assert fed(layerfold, "-i", "a.csv") == [[[[0.5, 1250.25, -2], [3, 4, 5]]]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,5;1,25;2,5", "it has 3 numbers (its commas are taken as decimal marks)"),
        ("0,5\t1,25\t2,5", "it has 3 numbers"),
        ("0,5\n" * 6, "make sep=; its first line"),
        ("1,4\n2,5\n3,6", "3 rows of 2 numbers"),
        ("[[1, 4], [2, 5], [3, 6]]", "transposed"),
        ("1 4; 2 5; 3 6", "transposed"),
        ("1,2\n3,4,5,6", "2 rows of 2 to 4 numbers"),
        ("1,2,3\n4,1e39,6", 'line 2: "1e39" is too large for float32'),
        ("1,2,3\n4,-1e999,6", "too large"),
        ("1,,2,3\n4,5,,6", "line 1: column 2 is empty"),
        ("1,n/a,3\n1,2,3\n4,5,6", 'line 1: "n/a" is not a number'),
        ("#N/A,2,3\n1,2,3\n4,5,6", 'line 1: "#N/A" is not a number'),
        ("0,1,2\n1,2,3\n4,5,6", "if its first row is a heading"),
        ("0,5;1.250;3\n4;5;6", "one decimal mark"),
        ('"1,250",2,3\n4,5,6', "decimals or thousands"),
        ("sep=;\n", "it has 0 numbers"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(layerfold, text, cause):
    identity(lf.TensorType((1, 2, 3)))
    Path("a.csv").write_text(text)
    assert cause in layerfold("run", "model.mlir", "-i", "a.csv", code=1).err


def test_numpys_default_types_stand_for_narrower_ones(layerfold):
    identity(lf.TensorType((2,)), lf.TensorType((2,), "int8", lf.Quantization(0.5)))
    np.savez("a.npz", [0.5, np.inf], [1, -128])
    assert fed(layerfold, "-i", "a.npz") == [[0.5, None], [1, -128]]
    for codes, cause in ([1, 200], "cannot hold 200"), ([1.0, 2.0], "give --quantize"):
        np.savez("a.npz", [0.5, 1], codes)
        assert cause in layerfold("run", "model.mlir", "-i", "a.npz", code=1).err
