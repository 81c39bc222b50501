"""CPUs and GPUs by name, and probing this machine."""

from layerfold.targets.cpus import MOST_THREADS, TARGETS, Target, check_threads, host, host_features
from layerfold.targets.gpus import GPUS, Gpu
from layerfold.targets.names import AnyTarget, Targets, check_hint, preferences, resolve

__all__ = [
    "GPUS",
    "MOST_THREADS",
    "TARGETS",
    "AnyTarget",
    "Gpu",
    "Target",
    "Targets",
    "check_hint",
    "check_threads",
    "host",
    "host_features",
    "preferences",
    "resolve",
]
