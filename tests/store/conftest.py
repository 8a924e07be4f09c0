from contextlib import AsyncExitStack

import pytest

from mqttflow.runtime.store.opening import open_store
from mqttflow.runtime.store.shards import EVERY_SHARD
from tests.support.postgres import database, postgres, sql  # noqa: F401

EMPTY = "DROP SCHEMA IF EXISTS mqttflow CASCADE"


@pytest.fixture(scope="session")
def one_database(postgres):  # noqa: F811
    return postgres.new_database()


@pytest.fixture(params=["lmdb", "postgres"])
def place(request, tmp_path):
    if request.param == "lmdb":
        return tmp_path / "data"
    url = request.getfixturevalue("one_database")
    sql(url, EMPTY)
    return url


@pytest.fixture
async def opened():
    """Opens a store that holds every shard."""
    async with AsyncExitStack() as stores:

        async def opened(place):
            store = await open_store(place)
            stores.push_async_callback(store.close)
            store.shards.hold(EVERY_SHARD)
            return store

        yield opened


@pytest.fixture
async def store(opened, place):
    return await opened(place)
