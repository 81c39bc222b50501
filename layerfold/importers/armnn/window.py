"""The fields of a window, which Arm NN spells out for each axis, in the dialect's order."""

from typing import Any

from layerfold.importers.armnn.node import Node

_SIDES = {"z": ("front", "back"), "y": ("top", "bottom"), "x": ("left", "right")}


def window(node: Node) -> dict[str, Any]:
    fields = node.fields
    axes = [axis for axis in _SIDES if f"stride_{axis}" in fields]
    return {
        "layout": fields["layout"],
        "padding": [[fields[f"pad_{side}"] for side in _SIDES[axis]] for axis in axes],
    } | {
        name: [fields[f"{name}_{axis}"] for axis in axes]
        for name in ("size", "stride", "dilation")
        if f"{name}_x" in fields
    }
