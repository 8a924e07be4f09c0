"""One set of scenarios for the plugin, and for the bridge on Mosquitto in both versions of MQTT."""

import pytest

from .site import Site


@pytest.fixture(params=["plugin", "5", "3.1.1"])
def kind(request):
    return request.param


@pytest.fixture
async def site(kind, tmp_path):
    async with Site(tmp_path, kind) as site:
        yield site
