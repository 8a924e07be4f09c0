"""Topic filters, matched level by level (MQTT 3.1.1, section 4.7)."""

from __future__ import annotations

from typing import Generic, TypeVar

V = TypeVar("V")


def is_topic(text: str) -> bool:
    return bool(text) and "+" not in text and "#" not in text and "\0" not in text


def is_filter(text: str) -> bool:
    *inner, last = text.split("/")
    plain = [level for level in (inner if last == "#" else [*inner, last]) if level != "+"]
    return bool(text) and all(not level or is_topic(level) for level in plain)


def matches(topic_filter: str, topic: str) -> bool:
    if topic.startswith("$") and topic_filter[0] in "+#":
        return False
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted.pop()
        del levels[len(wanted) :]
    return len(wanted) == len(levels) and all(a in ("+", b) for a, b in zip(wanted, levels, strict=True))


class _Node(Generic[V]):
    __slots__ = ("children", "value")

    def __init__(self) -> None:
        self.children: dict[str, _Node[V]] = {}
        self.value: V | None = None


class FilterTree(Generic[V]):
    """A mapping from filters to values. Matching costs the topic's depth, however many filters there are."""

    def __init__(self) -> None:
        self._root: _Node[V] = _Node()
        self.values: dict[str, V] = {}

    def get(self, topic_filter: str) -> V | None:
        return self.values.get(topic_filter)

    def put(self, topic_filter: str, value: V) -> V:
        node = self._root
        for level in topic_filter.split("/"):
            node = node.children.get(level) or node.children.setdefault(level, _Node())
        node.value = self.values[topic_filter] = value
        return value

    def remove(self, topic_filter: str) -> None:
        del self.values[topic_filter]
        levels, path = topic_filter.split("/"), [self._root]
        for level in levels:
            path.append(path[-1].children[level])
        path[-1].value = None
        while levels and path[-1].value is None and not path.pop().children:
            del path[-1].children[levels.pop()]

    def match(self, topic: str) -> list[V]:
        """The values of all filters that match a topic."""
        if topic[:1] == "$":
            return self._match_all_paths(topic)
        node = self._root
        found: list[V] = []
        for level in topic.split("/"):  # Mostly there is one path at most, which needs no list of nodes.
            children = node.children
            if "#" in children and (value := children["#"].value) is not None:
                found.append(value)
            if "+" in children:
                if level in children:
                    return self._match_all_paths(topic)
                node = children["+"]
            elif level in children:
                node = children[level]
            else:
                return found
        if node.value is not None:
            found.append(node.value)
        if "#" in node.children and (value := node.children["#"].value) is not None:
            found.append(value)
        return found

    def _match_all_paths(self, topic: str) -> list[V]:
        ends: list[_Node[V]] = []
        nodes = [self._root]
        wildcards = not topic.startswith("$")
        for level in topic.split("/"):
            deeper = []
            for node in nodes:
                children = node.children
                if level in children:
                    deeper.append(children[level])
                if wildcards:
                    if "+" in children:
                        deeper.append(children["+"])
                    if "#" in children:
                        ends.append(children["#"])
            nodes, wildcards = deeper, True
            if not nodes:
                break
        for node in nodes:
            ends.append(node)
            if "#" in node.children:
                ends.append(node.children["#"])
        return [node.value for node in ends if node.value is not None] if ends else []
