"""Pairs a new Zigbee device through Zigbee2MQTT, and gives it a name.

Everybody's requests are answered on the same topics, so each carries a `transaction` that its response repeats.
Watch it on a simulated bridge with `python -m examples.simulations.zigbee2mqtt`.
"""

from typing import Any

from mqttflow import Context, Workflow

BRIDGE = "zigbee2mqtt/bridge"
OPEN_SECONDS = 120


class BridgeError(Exception):
    """Zigbee2MQTT refused a request."""


class PairDevice(Workflow):
    """The input is the new device's name. Returns its IEEE address."""

    input = str

    async def run(self, ctx: Context[str]) -> str:
        interviewed = {"type": "device_interview", "data.status": "successful"}
        # One pairing at a time, or two runs would claim the same device.
        async with ctx.lock("zigbee pairing"), ctx.subscribe(f"{BRIDGE}/event", match=interviewed) as joined:
            try:
                await self.ask("permit_join", {"time": OPEN_SECONDS})
                address = (await joined.next(timeout=OPEN_SECONDS)).json["data"]["ieee_address"]
            finally:  # Also after a timeout or a cancel: an open network lets anybody in.
                await self.ask("permit_join", {"time": 0})
        await self.ask("device/rename", {"from": address, "to": ctx.input})
        return address

    async def ask(self, request: str, fields: dict[str, Any]) -> Any:
        mine = {"transaction": str(self.ctx.uuid())}
        topic, reply = f"{BRIDGE}/request/{request}", f"{BRIDGE}/response/{request}"
        response = await self.ctx.request(topic, fields | mine, reply=reply, match=mine, timeout="10s")
        if response.json["status"] != "ok":
            raise BridgeError(response.json["error"])
        return response.json["data"]
