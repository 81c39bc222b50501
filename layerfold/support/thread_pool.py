"""The memory through which a Session's threads share each dispatch, in words of 64 bits.

Compiled models depend on this layout, so another one needs another name for `ATTACH`.
"""

from enum import IntEnum

ATTACH = "attach_pool"
"""The module's function that takes that memory's address, and gives that of the workers' code."""
LINE = 16
"""Words that different threads write are this far apart, to be in different cache lines."""


class Shared(IntEnum):
    # The Session sets these. Three are C functions, of which `YIELD` may be null.
    THREADS = 0
    ACQUIRE = 1
    RELEASE = 2
    YIELD = 3
    STOP = 4
    STARTED = 5
    # The dispatch in hand.
    KERNEL = LINE
    ENVIRONMENT = LINE + 1
    STATE = LINE + 2
    WORKGROUPS = LINE + 3
    TAKERS = LINE + 4
    CHUNKS = LINE + 5
    FLOAT_MODE = LINE + 6
    FINISHED = 2 * LINE
    STATUS = 2 * LINE + 1
    MEMBERS = 3 * LINE
    """A line for each thread follows, the caller's first."""


class Member(IntEnum):
    UNCLAIMED = 0
    ASLEEP = 1
    LOCK = 2
