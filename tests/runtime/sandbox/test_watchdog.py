import asyncio
import ctypes
import json
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial

import pytest

from mqttflow.runtime.sandbox import watchdog as watchdog_module
from mqttflow.runtime.sandbox.stacks import user_line
from mqttflow.runtime.sandbox.watchdog import Origin, Stalled, Watchdog, origin

LIMIT = 0.04


@pytest.fixture
def watchdog():
    with closing(Watchdog(LIMIT)) as watchdog:
        yield watchdog


def spin():
    while True:
        pass


class OncePerSpin(Watchdog):
    """On a busy machine, the next sample could fire before the thread has dealt with the last exception."""

    fired_in = None

    def _fire(self, thread, where):
        frame = sys._current_frames()[thread]
        if frame.f_code is spin.__code__ and frame is not self.fired_in:
            self.fired_in = frame
            super()._fire(thread, where)


def busy(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def test_results_and_exceptions_pass_through(watchdog):
    assert watchdog.call(partial(divmod, 7, 2)) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        watchdog.call(partial(divmod, 7, 0))


def test_a_spin_is_stopped_at_the_users_line_and_the_next_call_works(watchdog):
    def parse_for_ever():
        while json.loads("[1]"): pass  # noqa: E701  # fmt: skip

    with pytest.raises(Stalled) as caught:
        watchdog.call(parse_for_ever)
    line = parse_for_ever.__code__.co_firstlineno + 1
    assert caught.value.where.startswith(f"{__file__}:{line}: while json.loads")
    assert not watchdog.tripped
    assert watchdog.call(partial(abs, -1)) == 1


def test_a_call_that_swallows_the_exception_still_raises():
    seen = []

    def swallow():
        with suppress(BaseException):
            spin()
        seen.append(watchdog.tripped)

    with closing(OncePerSpin(LIMIT)) as watchdog, pytest.raises(Stalled):
        watchdog.call(swallow)
    assert seen == [True]


def test_a_retry_loop_with_a_bare_except_is_stopped(watchdog):
    def insist():
        while True:
            try:
                spin()
            except BaseException:
                continue

    tracer = sys.gettrace()
    with pytest.raises(Stalled):
        watchdog.call(insist)
    assert sys.gettrace() is tracer


def test_tasks_that_each_swallow_the_exception_are_all_stopped():
    async def task():
        spin()

    async def main():
        outcomes.extend(await asyncio.gather(task(), task(), task(), return_exceptions=True))

    outcomes = []
    with closing(OncePerSpin(LIMIT)) as watchdog, closing(asyncio.new_event_loop()) as loop, pytest.raises(Stalled):
        watchdog.call(partial(loop.run_until_complete, main()))
    assert [isinstance(outcome, Stalled) for outcome in outcomes] == [True] * 3


def test_progress_keeps_a_long_call_alive(watchdog):
    def work():
        for _ in range(100):
            busy(watchdog.seconds / 25)
            watchdog.progress += 1
        return "done"

    watchdog.seconds = 0.4  # Longer than a busy machine keeps this thread waiting.
    assert watchdog.call(work) == "done"


def test_a_pause_of_the_whole_interpreter_is_not_a_stall(watchdog):
    sleep_holding_the_gil = ctypes.PyDLL(None).usleep

    def paused():
        busy(LIMIT / 10)
        sleep_holding_the_gil(int(watchdog.seconds * 1.5e6))
        busy(LIMIT / 10)
        return "done"

    watchdog.seconds = 0.8  # Longer than a busy machine keeps this thread waiting.
    assert watchdog.call(paused) == "done"


def test_a_slow_import_is_not_a_stall(watchdog, tmp_path, monkeypatch):
    (tmp_path / "slow_library.py").write_text(f"import time\ntime.sleep({LIMIT * 4})\nready = True")
    monkeypatch.syspath_prepend(tmp_path)
    assert watchdog.call(partial(__import__, "slow_library")).ready
    del sys.modules["slow_library"]


def test_the_exception_never_lands_outside_a_call_that_ends_as_it_fires():
    outcomes = Counter()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with closing(Watchdog(1e-4)) as watchdog:
            seconds = 1e-3
            for _ in range(300):
                try:
                    watchdog.call(partial(busy, seconds))
                    outcome, seconds = "returned", min(seconds * 1.2, 0.02)
                except Stalled as stalled:
                    assert stalled.where, "only `call` itself fills this in"
                    outcome, seconds = "stalled", seconds / 1.2
                outcomes[outcome] += 1
                busy(1e-4)
                assert not watchdog.tripped
    finally:
        sys.setswitchinterval(interval)
    assert outcomes["returned"] and outcomes["stalled"]


def test_the_thread_parks_when_idle_and_wakes_for_the_next_call(watchdog):
    watchdog.call(partial(abs, 1))
    while not watchdog._parked:
        time.sleep(0.001)
    with pytest.raises(Stalled):
        watchdog.call(spin)


def test_close_ends_the_thread():
    before = set(threading.enumerate())
    watchdog = Watchdog()
    (thread,) = set(threading.enumerate()) - before
    watchdog.close()
    assert not thread.is_alive()


def test_user_line_skips_the_standard_library():
    where = json.loads("{}", object_hook=lambda _: user_line(sys._getframe(1)))
    assert where.startswith(__file__) and "where = json.loads" in where


def test_files_beside_mqttflows_folders_belong_to_the_user():
    assert origin(__file__) is Origin.USER
    assert origin(watchdog_module.__file__) is Origin.MQTTFLOW
    assert origin(sys.modules["mqttflow"].__file__) is Origin.MQTTFLOW
    assert origin(json.__file__) is Origin.PYTHON
    assert origin(pytest.__file__) is Origin.INSTALLED
