"""What the compiler and a profile agree on about a probe, which shows the core's peak."""

PROBE = "probe"
"""How the name of its dispatch starts."""
PROBE_PRODUCTS = 1 << 26
"""Its multiply-adds. It does nothing else."""
UNBATCHED = "unbatched"
"""The function that a profile calls, if `main` runs several kernels in one dispatch."""
