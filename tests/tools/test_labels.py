import json
from pathlib import Path

import pytest

import layerfold as lf
from tests.tools.echo import identity

RUN = "run", "model.mlir", "--labels", "labels.txt", "--json"
PETS = ["cat", "big dog", "eel"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("2 eel\n0 cat\n1 big dog", PETS),
        ("2\teel\r\n\r\n00\tcat\r\n1\tbig dog\r\n", PETS),
        ('index,name\n2,eel\n0,cat\n1,"big dog"', PETS),
        ("{2: 'eel',\n 0: 'cat',\n 1: 'big dog'}", PETS),
        ('{\n "2": "eel",\n "0": "cat",\n "1": "big dog"\n}', PETS),
        ("Pets\nby me\n\nid,name\n2.0,eel\n0.0,cat\n1.0,big dog\n,\n,", PETS),
        ("2. eel\n0. cat\n1. big dog", PETS),
        ("eel,2\ncat,0\nbig dog,1", PETS),
        ("cat\n\nbig dog\neel", PETS),
        ("2 eel\n0 cat", ["cat", "?", "eel"]),
        ("cat\n\neel", ["cat", "", "eel"]),
        ("2\n0\n1", None),
        ("0 mph\n30 mph\n60 mph", None),
        ("50 cents\n1 euro\n2 euros", None),
        ("1 star\n2 stars\n3 stars", None),
        ("none\n1 finger\n2 fingers", None),
        ("class 2\nclass 0\nclass 1", None),
    ],
)
def test_labels_go_by_their_indices_if_they_have_any(layerfold, text, names):
    identity(lf.TensorType((1, 3)))
    Path("labels.txt").write_bytes(text.encode())
    (top,) = json.loads(layerfold(*RUN).out)["top"]
    assert [each["label"] for each in top] == (names or text.splitlines())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 cat\n1 dog\n1 eel", 'line 3: "1 eel" repeats an index'),
        ("3 eel\n1 cat\n2 dog", 'line 1: "3 eel" has an index past the last class'),
        ("2 eel\ndog\n0 cat", 'line 2: "dog" has no index'),
        ("id,name\n0,cat\n1,dog", "it has 2 labels"),
    ],
)
def test_doubtful_indices_are_refused(layerfold, text, cause):
    identity(lf.TensorType((1, 3)))
    Path("labels.txt").write_text(text)
    assert cause in layerfold(*RUN, code=1).err
