"""What the caller of `load` can ask of an importer."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from layerfold.errors import InputError
from layerfold.importers.shapes import input_shapes
from layerfold.support.signature import Shapes, check_shapes

if TYPE_CHECKING:
    from layerfold.dialect import Network


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    shapes: Shapes = field(default_factory=dict)
    signature: str | None = None
    keeps_batch: bool = False
    stand_ins: bool = False
    validate_shapes: bool = False
    allow_expanded_dims: bool = False

    def check(self, network: "Network") -> "Network":
        """A Network is already imported, so these can only give its open sizes numbers."""
        if self.signature is not None:
            raise InputError("only a TFLite model has signatures")
        specs = {name: x.type.spec(name) for name, x in network.inputs.items()}
        if network.open_sizes and self.shapes:
            declared = {name: spec.shape for name, spec in specs.items()}
            shapes = input_shapes(declared, self.shapes, keeps_batch=True)
            if any(shape != specs[name].sizes for name, shape in shapes.items()):
                network = network.with_shapes(shapes)
            return network
        check_shapes(list(specs.values()), self.shapes)
        return network
