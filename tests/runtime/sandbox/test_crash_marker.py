import pytest

from mqttflow.runtime.sandbox.crash_marker import CrashMarker


@pytest.mark.parametrize(
    ("deaths", "counts"),
    [
        (["a", "a", "a"], {"a": 3}),
        (["a", "b", "a", "b"], {"a": 2, "b": 2}),
        (["a", "a", None, "a"], {"a": 1}),
        (["a", "a", "a", None], {}),  # The process has died just after the commit that blocked the run.
    ],
)
def test_only_deaths_in_a_row_inside_the_code_of_runs_count(tmp_path, deaths, counts):
    for run in [*deaths, None]:
        marker = CrashMarker()
        marker.open(tmp_path)
        if run:
            marker.enter(run)
        marker.close()
    assert marker.crashes == counts
