from functools import partial

import pytest


@pytest.fixture(params=[10_000, 0], ids=["cached", "replayed"])
def start_engine(start_engine, request):
    return partial(start_engine, cached_runs=request.param)
