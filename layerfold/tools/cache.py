from typing import Annotated

import typer

from layerfold import cache as store
from layerfold.tools import options
from layerfold.tools.terminal import report


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every entry.")] = False,
    json: options.Json = False,
) -> None:
    """Show the cache of compiled models, or clear it.

    Example: layerfold cache --clear
    """
    if clear:
        store.trim(0)
    sizes, limit = [size for _, size in store.entries()], store.limit()
    facts = {
        "folder": str(store.folder()),
        "entries": len(sizes),
        "bytes": sum(sizes),
        "limit": limit,
    }
    text = (
        f"{store.folder()}: {len(sizes)} entries, {sum(sizes) / 2**20:,.1f} of {limit >> 20:,} MB"
    )
    report(text, facts, json)
