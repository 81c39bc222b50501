"""What the caller of `load` can ask of an importer."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from layerfold.errors import InputError
from layerfold.support.signature import Shapes, check_shapes

if TYPE_CHECKING:
    from layerfold.dialect import Network


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    shapes: Shapes = field(default_factory=dict)
    signature: str | None = None
    stand_ins: bool = False
    validate_shapes: bool = False
    allow_expanded_dims: bool = False

    def check(self, network: "Network") -> "Network":
        """A Network is already imported, so these can only repeat what it has."""
        if self.signature is not None:
            raise InputError("only a TFLite model has signatures")
        check_shapes([x.type.spec(name) for name, x in network.inputs.items()], self.shapes)
        return network
