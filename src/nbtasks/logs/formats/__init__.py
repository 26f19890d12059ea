"""A module or a folder for each log format, which it adds by defining a subclass of `Format`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from nbtasks.logs.decoding.format import Format


@cache
def all_formats() -> tuple[type[Format], ...]:
    """The fullest sources first, and those by name."""
    modules = (module.name for module in pkgutil.walk_packages(__path__, f"{__name__}."))
    found = [
        value
        for module in modules
        for value in vars(importlib.import_module(module)).values()
        if isinstance(value, type) and issubclass(value, Format) and value.__module__ == module
    ]
    return tuple(sorted(found, key=lambda format: (format.source, format.name)))
