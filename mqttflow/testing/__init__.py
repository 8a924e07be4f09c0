"""The test kit: the real engine, with time that skips, devices that a test plays, and saved histories.

It may import every other folder, and no test runner. The pytest fixture is in `pytest_plugin`.
"""

from .broker import TestBroker
from .engine import Stuck, TestEngine
from .histories import ReplayFailed, replay_histories
from .server import LocalServer

__all__ = ["LocalServer", "ReplayFailed", "Stuck", "TestBroker", "TestEngine", "replay_histories"]
