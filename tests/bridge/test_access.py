import re
import ssl
from pathlib import Path

import pytest

from mqttflow.bridge.options import BridgeOptions
from mqttflow.cli.bridged import running_bridge
from mqttflow.runtime.errors import SetupError
from mqttflow.runtime.settings import Settings
from tests.support.certificates import self_signed
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client
from tests.topics.site import APP

MANUAL = (Path(__file__).parents[2] / "docs" / "bridge.md").read_text()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_the_documented_acl_allows_every_command_and_no_forgery(tmp_path, protocol):
    [acl] = re.findall(r"```\n(user mqttflow.*?)```", MANUAL, re.DOTALL)
    with Mosquitto(tmp_path, logins={"mqttflow": "a", "operator": "b"}, acl=acl) as broker:
        options = BridgeOptions(url=broker.url, user="mqttflow", password="a", protocol=protocol)
        async with (
            running_bridge(APP, tmp_path / "data", Settings(), options) as service,
            await Client.connect(broker.port, login=("operator", "b")) as operator,
        ):
            for name in ("+/accepted", "+/rejected", "x/events/#"):
                await operator.subscribe(f"workflows/{name}")
            for forged in ("x/events/step/start/1", "x/events/state", "x/accepted"):
                await operator.publish(f"workflows/{forged}", "forged")
            verbs = ("start", "start/1", "start.cbor", "signal/a/b", "signal.cbor/a", "cancel", "resume", "get")
            for topic in (f"workflows/x/{verb}" for verb in verbs):
                await operator.publish(topic)
                assert (await operator.receive()).json["topic"] == topic

            await operator.subscribe("workflows/t/events/result")
            await operator.publish("workflows/Tell/start/t", [{"topic": "door/open", "payload": ""}])
            await operator.receive(lambda message: message.topic.endswith("result"))
            await operator.publish("workflows/t/get")
            await operator.receive(lambda message: message.topic == "workflows/t/accepted")
            refused = [each.topic for each in await service.runtime.newest_rejections() if each.code == "forbidden"]
            assert refused == (["door/open"] if protocol == "5" else [])


async def test_tls_needs_a_trusted_broker_and_gives_a_client_certificate(tmp_path):
    cert, key = self_signed(tmp_path)
    with Mosquitto(tmp_path, certfile=cert, keyfile=key, cafile=cert, require_certificate="true") as broker:
        for files, why in (({}, "not trusted"), ({"ca_file": cert}, "--broker-cert-file")):
            with pytest.raises(SetupError, match=why):
                async with running_bridge(APP, tmp_path / "data", Settings(), BridgeOptions(url=broker.url, **files)):
                    pass
        options = BridgeOptions(url=broker.url, ca_file=cert, cert_file=cert, key_file=key)
        async with running_bridge(APP, tmp_path / "data", Settings(), options):
            tls = ssl.create_default_context(cafile=cert)
            tls.load_cert_chain(cert, key)
            async with await Client.connect(broker.port, tls=tls) as client:
                await client.subscribe("workflows/status")
                assert (await client.receive()).payload == b"online"
