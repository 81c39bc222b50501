"""Running compiled models. This needs only numpy and IREE's runtime."""

from layerfold.runtime.model import Model, Placed
from layerfold.runtime.session import Session

__all__ = ["Model", "Placed", "Session"]
