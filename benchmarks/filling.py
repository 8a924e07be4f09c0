"""A large store for the benchmarks that read one."""

from mqttflow import Engine, Status

from .scale import Chain, start_many, until_all


async def fill(data, count):
    """Complete `count` runs of three steps, `run-0` and up, through the engine itself."""
    async with Engine([Chain], data) as engine:
        await start_many(engine, Chain, 3, count)
        await until_all(engine, Status.COMPLETED)
