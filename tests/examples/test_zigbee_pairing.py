import pytest

from examples.simulations.zigbee2mqtt import Bridge
from examples.zigbee_pairing import PairDevice
from mqttflow import RunFailed


async def test_pairings_take_turns_and_each_reads_only_its_own_responses(start_engine):
    engine = await start_engine([PairDevice])
    bridge = Bridge(engine.broker, ["0x1", "0x2"])
    pairings = [await engine.start(PairDevice, name) for name in ("Küche/Decke", "hall")]
    assert [await pairing.result() for pairing in pairings] == ["0x1", "0x2"]
    assert (bridge.names, bridge.open) == ({"0x1": "Küche/Decke", "0x2": "hall"}, False)


async def test_the_network_is_closed_when_nobody_joins(start_engine):
    engine = await start_engine([PairDevice])
    bridge = Bridge(engine.broker, [])
    pairing = await engine.start(PairDevice, "hall")
    await engine.settle()
    assert bridge.open
    with pytest.raises(RunFailed, match="WaitTimeout"):
        await pairing.result()
    assert not bridge.open
