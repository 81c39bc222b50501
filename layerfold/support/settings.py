"""The limits that the environment can set."""

import os

from layerfold.errors import InputError

_DEFAULTS = {
    "LAYERFOLD_CACHE_MEGABYTES": 4096,
    "LAYERFOLD_COMPILE_MEGABYTES": 8192,
    "LAYERFOLD_COMPILE_SECONDS": 900,
    "LAYERFOLD_FILE_MEGABYTES": 8192,
}


def setting(name: str) -> int:
    text = os.environ.get(name, str(_DEFAULTS[name]))
    if not text.isdecimal():
        raise InputError(f"{name} must be a whole number, not {text!r}")
    return int(text)
