"""Sharing a network's layers among targets, and cutting it into a network for each part."""

from layerfold.passes.partition.placing import Candidate as Candidate, Placing as Placing
from layerfold.passes.partition.splitting import Piece as Piece, Split as Split, split as split
