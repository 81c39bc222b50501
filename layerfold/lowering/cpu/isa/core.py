"""What tells apart the cores that have one instruction set."""

from dataclasses import dataclass

from layerfold.lowering.cpu.in_order.pipeline import CORTEX_A53, CORTEX_A55, Pipeline


@dataclass(frozen=True)
class Core:
    """Its caches, in bytes. Where chips differ, it is what common boards give to one core."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    pipeline: Pipeline | None = None
    """Of a core that issues in order, for which code is scheduled anew."""

    @property
    def l2_block(self) -> int:
        """For a block of the input that stays in L2 while weights pass through."""
        return self.l2 * 3 // 8


def _named(l1: int, l2: int, names: str, pipeline: Pipeline | None = None) -> dict[str, Core]:
    return dict.fromkeys(names.split(), Core(l1 << 10, l2 << 10, pipeline))


CORES = {
    **_named(32, 128, "cortex-a53", CORTEX_A53),
    **_named(32, 128, "cortex-a55", CORTEX_A55),
    **_named(32, 128, "cortex-a510 cortex-a520"),
    **_named(32, 256, "cortex-a57 cortex-a72 cortex-a73"),
    **_named(64, 256, "cortex-a75"),
    **_named(64, 512, "cortex-a76 cortex-a77"),
    **_named(64, 1024, "cortex-x1 cortex-x2 cortex-x3 cortex-x4"),
    **_named(64, 1024, "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"),
}
