"""Recognises values made of JSON's types and bytes alone, which the libraries can take whole, in native code."""

from collections.abc import Sequence
from typing import Any

# Input hashes depend on which values count as plain, so these are not settings.
MOST_LEVELS = 100
MOST_ITEMS_A_LEVEL = 2**21
MOST_BYTES = 2**27


def plain_levels(level: Sequence[Any]) -> int:
    """How many levels these values have, or 0 if they are not plain. The bounds also stop at any cycle."""
    size = levels = 0
    while level:
        levels += 1
        size += 32 * len(level)
        deeper: list[Any] = []
        for item in level:
            cls = type(item)
            if cls is str or cls is bytes:
                size += len(item)
            elif cls is int:
                if not -(2**63) <= item < 2**63:
                    return 0
            elif cls is dict:
                for key in item:
                    if type(key) is not str:
                        return 0
                    size += len(key)
                deeper += item.values()
                if len(deeper) > MOST_ITEMS_A_LEVEL:
                    return 0
            elif cls is list:
                deeper += item
                if len(deeper) > MOST_ITEMS_A_LEVEL:
                    return 0
            elif not (item is None or cls is bool or (cls is float and item == item)):
                return 0
        if size > MOST_BYTES or levels > MOST_LEVELS:
            return 0
        level = deeper
    return levels
