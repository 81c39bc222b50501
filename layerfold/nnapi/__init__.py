"""An NNAPI driver as a Python API. It is not an Android service."""

from layerfold.importers.nnapi import Model
from layerfold.importers.nnapi.pools import Pool, Region
from layerfold.importers.nnapi.status import DriverError, OutputShape, Status
from layerfold.importers.nnapi.types import ChannelQuant, Lifetime, Operand, OperandType, Operation
from layerfold.nnapi.driver import Capabilities, Driver
from layerfold.nnapi.prepared import PreparedModel
from layerfold.nnapi.requests import Request, Result, Timing

__all__ = [
    "Capabilities",
    "ChannelQuant",
    "Driver",
    "DriverError",
    "Lifetime",
    "Model",
    "Operand",
    "OperandType",
    "Operation",
    "OutputShape",
    "Pool",
    "PreparedModel",
    "Region",
    "Request",
    "Result",
    "Status",
    "Timing",
]
