"""What a run's tasks are waiting for, and which of those waits its state lists."""

from __future__ import annotations

from itertools import chain, islice

from msgspec import Struct

from ..model.records import Wait

LISTED_WAITS = 20
LISTED_SIGNALS = 200

Groups = dict[str | None, dict[object, Wait]]


class OpenWaits(Struct, eq=False, kw_only=True):
    """Once there have been more than the state lists, they are also kept in groups, so that no listing reads all."""

    shown: dict[object, Wait] = {}  # In the order in which they began.
    _groups: tuple[Groups, Groups] | None = None  # All waits by kind, and those for signals by name.

    def add(self, owner: object, wait: Wait) -> None:
        self.shown[owner] = wait
        if self._groups:
            _join(self._groups, owner, wait)

    def remove(self, owner: object) -> None:
        wait = self.shown.pop(owner)
        if self._groups:
            _leave(self._groups[0], wait.kind, owner)
            if wait.kind == "signal":
                _leave(self._groups[1], wait.name, owner)

    def listing(self) -> tuple[tuple[Wait, ...], dict[str, int] | None]:
        """The oldest waits, and one of every other kind and signal. If that leaves some out, also counts by kind."""
        if len(self.shown) <= LISTED_WAITS:
            return tuple(self.shown.values()), None
        if self._groups is None:
            self._groups = {}, {}
            for owner, wait in self.shown.items():
                _join(self._groups, owner, wait)
        kinds, signals = self._groups
        listed = dict(islice(self.shown.items(), LISTED_WAITS))
        for group in chain(kinds.values(), islice(signals.values(), LISTED_SIGNALS)):
            listed.update(islice(group.items(), 1))
        is_whole = len(listed) == len(self.shown)
        return tuple(listed.values()), None if is_whole else {str(kind): len(group) for kind, group in kinds.items()}


def _join(groups: tuple[Groups, Groups], owner: object, wait: Wait) -> None:
    groups[0].setdefault(wait.kind, {})[owner] = wait
    if wait.kind == "signal":
        groups[1].setdefault(wait.name, {})[owner] = wait


def _leave(groups: Groups, key: str | None, owner: object) -> None:
    del groups[key][owner]
    if not groups[key]:
        del groups[key]
