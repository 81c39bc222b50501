from typing import Annotated

import typer

from layerfold.compiler import cache as store
from layerfold.tools import options
from layerfold.tools.terminal import report


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every entry.")] = False,
    json: options.Json = False,
) -> None:
    """Show the cache of compiled models and kernels, or clear it.

    Example: layerfold cache --clear
    """
    if clear:
        store.trim(0)
    models, code, limit = store.entries(store.MODELS), store.entries(store.CODE), store.limit()
    sizes = [size for _, size in (*models, *code)]
    facts = {
        "folder": str(store.folder()),
        "entries": len(models),
        "kernels": len(code),
        "bytes": sum(sizes),
        "limit": limit,
    }
    text = (
        f"{store.folder()}: {len(models)} entries and {len(code)} kernels, "
        f"{sum(sizes) / 2**20:,.1f} of {limit >> 20:,} MB"
    )
    report(text, facts, json)
