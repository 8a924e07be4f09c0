"""Refuses the mistakes in a broker's configuration that amqtt passes over, since each can switch off an ACL."""

import sys
from pathlib import Path
from typing import Any

import yaml
from amqtt.contexts import BrokerConfig

from ...runtime.errors import SetupError


class _EachKeyOnce(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, so a second `plugins` would drop all of the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}; merge the two")
            seen.add(str(key.value))
        return node


def read_config(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(path.read_bytes(), _EachKeyOnce) or {}
    except (OSError, yaml.YAMLError) as error:
        raise SetupError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise SetupError(f"{path} must be a mapping, with keys such as `listeners` and `plugins`")
    return document


def check_file_of_amqtt_command() -> None:
    """`amqtt -c FILE` shows its plugins only what was left of the file, so it is read again."""
    program, *arguments = sys.argv or [""]
    if Path(program).stem == "amqtt" and "-c" in arguments[:-1]:
        path = Path(arguments[arguments.index("-c") + 1])
        if path.is_file():  # A pipe cannot be read twice.
            read_config(path)


def refuse_ignored_sections(config: BrokerConfig) -> None:
    if config.auth or config.topic_check:
        raise SetupError("amqtt ignores the old `auth` and `topic-check` sections; move them under `plugins`")
