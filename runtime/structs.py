"""Makes assigning to the field of a msgspec struct as quick as assigning to a slot."""

from typing import Any, TypeVar

from msgspec import Struct

S = TypeVar("S", bound=type[Struct])


def often_assigned(cls: S) -> S:
    """Give the class `object`'s own `__setattr__`, the only one that CPython specializes. It must have no subclass.

    All that msgspec's version adds is to have the garbage collector track a struct that was made of scalars alone, once
    it is given something else. So the class must have `gc=False`, or always be made with an object that is no scalar.
    """
    mutable: Any = cls
    mutable.__setattr__, mutable.__delattr__ = object.__setattr__, object.__delattr__  # They share one slot in C.
    return cls
