"""What the rules that recognize attention and its kernels agree on."""

CLOSED = -1e20
"""A mask this low closes its key: a score is lost beside it, unless that is over 4e12."""
