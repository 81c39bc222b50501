"""What `opt` says of the passes that it ran."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from layerfold.tools.terminal import note

if TYPE_CHECKING:
    from layerfold.passes import PassRun


@dataclass
class PassReport:
    """Gathers each pass's run. With `printing`, it shows the IR after those that change it."""

    printing: bool
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    fired: Counter[str] = field(default_factory=Counter)

    def __call__(self, run: "PassRun") -> None:
        self.seconds[run.name].append(run.seconds)
        self.fired += run.fired
        if self.printing:
            note(
                f"// -----// IR after {run.name}{'' if run.changed else ' (no change)'} //----- //"
            )
            if run.changed:
                note(run.network.text(elide=True))

    @property
    def timing(self) -> dict[str, dict[str, float]]:
        return {name: {"runs": len(s), "seconds": sum(s)} for name, s in self.seconds.items()}

    def note_timing(self) -> None:
        total = sum(map(sum, self.seconds.values()))
        note(f"{'seconds':>9} {'share':>6} {'runs':>5}  pass")
        for name, runs in self.seconds.items():
            note(f"{sum(runs):9.4f} {sum(runs) / total:6.1%} {len(runs):5}  {name}")
        note(f"{total:9.4f} {'':12}  total")

    def note_statistics(self) -> None:
        note(f"{'fired':>9}  rule")
        for name, count in self.fired.most_common():
            note(f"{count:9}  {name}")
