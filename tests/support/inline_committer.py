"""A committer that uses no thread and no timer, so that it always writes in the same order."""

from concurrent.futures import Future

from mqttflow.runtime.store.lmdb.committer import Committer


class LateExecutor:
    """It does its work only when that is waited for, which is as late as a real thread could."""

    def __init__(self):
        self.work = []

    def submit(self, work):
        self.work.append(work)
        return Future()

    def shutdown(self):
        self.work.clear()


class InlineCommitter(Committer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._flush_thread = LateExecutor()

    async def _on_thread(self, thread, work, staged=None):
        return work()

    async def _await_background(self):
        while self._flush_thread.work:
            self._flush_thread.work.pop()()
        self._background = None

    def _start_timer(self):
        pass

    async def advance_background(self):
        """Begin a background flush, or end the one that has begun."""
        if self._flush_thread.work:
            await self._await_background()
        elif self._log:
            self._start_background(self._log)
