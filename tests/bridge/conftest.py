import pytest

from tests.topics.site import Site


@pytest.fixture(params=["5", "3.1.1"])
async def site(request, tmp_path):
    async with Site(tmp_path, request.param) as site:
        yield site
