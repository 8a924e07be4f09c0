"""Names in the code that are also on disk."""

from mqttflow import Cron, Retry, Status
from mqttflow.runtime.model.messages import message_types
from mqttflow.runtime.values.cbor import decode


def test_the_messages_of_format_1_keep_their_tags():
    tags = {kind.__struct_config__.tag for kind in message_types()}
    commands = {"Start", "Signal", "Cancel", "Resume", "Triggered", "Refused", "Answer"}
    assert commands | {"Wake", "Finish", "Deliver", "Acquire", "Release", "Listen", "Unlisten", "Publish"} <= tags


def test_our_public_classes_are_found_under_the_modules_that_format_1_named():
    stored = bytes.fromhex(
        "83d9b3c484781c6d717474666c6f772e72756e74696d652e72657472793a526574727980a668617474656d707473056564656c617901"
        "676261636b6f666602696d61785f64656c617962356d666a6974746572fb3fb999999999999a626f6ed9b3b080a0d9b3c484781a6d71"
        "7474666c6f772e72756e74696d652e63726f6e3a43726f6e80a36a65787072657373696f6e69302035202a202a202a62747a63555443"
        "666d6973736564666c6174657374a0d9b3c784781e6d717474666c6f772e72756e74696d652e7374617475733a537461747573664641"
        "494c4544a16576616c7565666661696c6564a0"
    )
    assert decode(stored) == [Retry(5, on=()), Cron("0 5 * * *"), Status.FAILED]
