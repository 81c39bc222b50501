from itertools import groupby

import layerfold as lf
from layerfold.errors import printable, quoted
from layerfold.tools import options
from layerfold.tools.terminal import report, table


def inspect(model: options.ModelFile, how: options.Compiling, json: options.Json = False) -> None:
    """Show a model's inputs and outputs, where each layer runs, and why others declined it.

    Example: layerfold inspect detector.tflite --target mali-g610,cortex-a76
    """
    if how.is_as_compiled(model):
        compiled = lf.Model.load(model)
        inputs, outputs, placement = compiled.inputs, compiled.outputs, compiled.placement
    else:
        source, keywords = how.source(model)
        placement = lf.place(source, **keywords)
        network = lf.load(model, how.shapes, signature=how.signature)
        inputs, outputs = (
            tuple(x.type.spec(name) for name, x in side.items())
            for side in (network.inputs, network.outputs)
        )
    sides = {"input": inputs, "output": outputs}
    sections = [
        "\n".join(f"{role} {quoted(x.name)}: {x}" for role, side in sides.items() for x in side)
    ]
    for (part, target), group in groupby(placement, lambda row: (row.part, row.target)):
        rows = [
            (f"  {row.op}", printable(row.layer), "; ".join(map(_declined, row.declined.items())))
            for row in group
        ]
        sections.append(f"part {part}, on {target}: {len(rows)} layer(s)\n{table(rows)}")
    facts = {f"{role}s": [x.to_json() for x in side] for role, side in sides.items()}
    report("\n\n".join(sections), facts | {"layers": list(map(vars, placement))}, json)


def _declined(reason: tuple[str, str]) -> str:
    return printable("not {}: {}".format(*reason))
