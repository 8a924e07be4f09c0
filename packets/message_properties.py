"""The properties of a PUBLISH that are meant for the application."""

from typing import NamedTuple

from .fields import Fields
from .properties import FORWARDED, Property, read_properties, with_length, write_property

Pairs = tuple[tuple[str, str], ...]


class ApplicationProperties(NamedTuple):
    response_topic: str | None = None
    correlation_data: bytes | None = None
    content_type: str | None = None
    user_properties: Pairs = ()


_SINGLE = (Property.RESPONSE_TOPIC, Property.CORRELATION_DATA, Property.CONTENT_TYPE)


def read_application_properties(forwarded: bytes) -> ApplicationProperties:
    """From the bytes that `read_publish` has kept."""
    values = read_properties(Fields(with_length(forwarded), strict=False), FORWARDED)[0]
    topic, data, content_type = map(values.get, _SINGLE)
    return ApplicationProperties(topic, data, content_type, tuple(values.get(Property.USER_PROPERTY, ())))


def write_application_properties(
    response_topic: str | None = None,
    correlation_data: bytes | None = None,
    content_type: str | None = None,
    user_properties: Pairs = (),
) -> bytes:
    single = zip(_SINGLE, (response_topic, correlation_data, content_type), strict=True)
    written = [write_property(code, value) for code, value in single if value is not None]
    return b"".join([*written, *(write_property(Property.USER_PROPERTY, pair) for pair in user_properties)])
