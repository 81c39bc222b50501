"""Rewrites from `nn` to `nn`, and the pipelines that they make."""

from layerfold.passes.manager import Pass, PassRun, Repeat, RuleSet, graph_pass
from layerfold.passes.matching import own_constant, sole
from layerfold.passes.pipelines import PASSES

__all__ = ["PASSES", "Pass", "PassRun", "Repeat", "RuleSet", "graph_pass", "own_constant", "sole"]
