"""Seeing what the command feeds to a model."""

import json

import layerfold as lf


def identity(*types):
    """A model whose outputs show exactly what it was fed."""
    network = lf.Network()
    for name, type in zip("ab", types, strict=False):
        network.output(f"out/{name}", network.input(name, type))
    network.save("model.mlir")


def fed(layerfold, *arguments, model="model.mlir"):
    outputs = json.loads(layerfold("run", model, "--json", *arguments).out)["outputs"]
    return [output["values"] for output in outputs]
