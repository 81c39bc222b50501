"""What the caller of `load` can ask of an importer."""

from dataclasses import dataclass, field

from layerfold.signature import Shapes


@dataclass(frozen=True)
class Options:
    shapes: Shapes = field(default_factory=dict)
    signature: str | None = None
    stand_ins: bool = False
    validate_shapes: bool = False
    allow_expanded_dims: bool = False
