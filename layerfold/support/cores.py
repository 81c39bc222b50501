"""The cores that this process may use."""

import os
from pathlib import Path

SYSTEM = Path("/sys/devices/system/cpu")


def allowed() -> list[int]:
    """Only Linux keeps a process to some of them."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def fastest(count: int) -> list[int]:
    """The quickest of them, of as many kinds as it takes to have `count`.

    Linux rates each core of a big.LITTLE chip, or at least tells its highest frequency.
    """
    cores = allowed()
    for name in "cpu_capacity", "cpufreq/cpuinfo_max_freq":
        try:
            speeds = {core: int((SYSTEM / f"cpu{core}" / name).read_bytes()) for core in cores}
        except (OSError, ValueError):
            continue
        # The cores of one kind differ by a few percent, on an RK3588 as on a desktop.
        least = 0.9 * sorted(speeds.values(), reverse=True)[:count][-1]
        return [core for core in cores if speeds[core] >= least]
    return cores
