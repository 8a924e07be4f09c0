"""Pairs three devices through a simulated Zigbee2MQTT, the last under a name that is taken."""

import asyncio

import mqttflow
from mqttflow import Message, RunFailed
from mqttflow.testing import LocalServer

from .network import EXAMPLES, Network

BRIDGE = "zigbee2mqtt/bridge"


class Bridge:
    """Each time the network opens, the next of the `unpaired` addresses joins."""

    def __init__(self, network: Network, unpaired: list[str]) -> None:
        self.names: dict[str, str] = {}
        self.open = False
        self._unpaired = unpaired
        self._publish = network.publish
        network.on(f"{BRIDGE}/request/permit_join")(self._permit_join)
        network.on(f"{BRIDGE}/request/device/rename")(self._rename)

    def _permit_join(self, request: Message) -> None:
        self.open = request.json["time"] > 0
        self._respond(request, status="ok", data={"time": request.json["time"]})
        if self.open and self._unpaired:
            address = self._unpaired.pop(0)
            for status in ("started", "successful"):
                data = {"friendly_name": address, "ieee_address": address, "status": status}
                self._publish(f"{BRIDGE}/event", {"type": "device_interview", "data": data}, after=0.1)

    def _rename(self, request: Message) -> None:
        old, new = request.json["from"], request.json["to"]
        if new in self.names.values():
            self._respond(request, status="error", data={}, error=f"friendly_name '{new}' is already in use")
        else:
            self.names[old] = new
            self._respond(request, status="ok", data={"from": old, "to": new})

    def _respond(self, request: Message, **response: object) -> None:
        topic = request.topic.replace("/request/", "/response/")
        self._publish(topic, {"status": "error", "data": {}, "error": "somebody else's", "transaction": "other"})
        self._publish(topic, {**response, "transaction": request.json["transaction"]})


async def main() -> None:
    async with LocalServer(EXAMPLES / "zigbee_pairing.py") as server:
        network = Network(server)
        Bridge(network, [f"0x00158d000000000{n}" for n in (1, 2, 3)])
        async with network.connected(), mqttflow.connect(server.url) as workflows:
            names = ["Küche/Decke", "hall sensor", "hall sensor"]
            for name, pairing in [(name, await workflows.start("PairDevice", name)) for name in names]:
                try:
                    print(f"{name}: paired with {await pairing.result()}")
                except RunFailed as failed:
                    print(f"{name}: {failed.message}")


if __name__ == "__main__":
    asyncio.run(main())
