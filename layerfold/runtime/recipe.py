"""How a model was compiled, so that it can be compiled so again."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from layerfold.errors import NetworkError, quoted
from layerfold.signature import with_tuples


@dataclass(frozen=True)
class Recipe:
    """`passes` are there only if they were given by name. `plugins` are names too."""

    targets: tuple[str, ...] = ()
    threads: int = 1
    kernels: bool = True
    float16: bool = False
    winograd: bool = True
    passes: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Recipe":
        recipe = cls(**with_tuples(stored))
        kinds = [list(map(type, vars(each).values())) for each in (recipe, cls())]
        names = *recipe.targets, *recipe.passes, *recipe.plugins
        if kinds[0] != kinds[1] or not all(isinstance(name, str) for name in names):
            raise ValueError("its recipe is not one")
        return recipe

    def require_plugins(self, given: Collection[str]) -> None:
        """Without one, the same source could give other answers."""
        if lacking := ", ".join(quoted(name) for name in self.plugins if name not in given):
            raise NetworkError(f"compiling it needs the plugin {lacking}; give it with --plugin")
