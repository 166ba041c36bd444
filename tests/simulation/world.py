"""A world with one clock, in which blocking code takes turns in an order that a seed decides."""

import heapq
import threading
from datetime import timedelta
from itertools import count

from amp_cli.testing import FakeClock


class World(FakeClock):
    """Runs each actor in a thread, one at a time. An actor gives way whenever it sleeps."""

    def __init__(self):
        super().__init__()
        self._sleepers = []  # (when, order, stop event, the sleeper's gate)
        self._arrivals = count()
        self._finished = threading.Event()
        self._errors = []

    def run(self, *actors):
        threads = []
        for actor in actors:
            gate = self._enqueue(0, None)
            threads.append(threading.Thread(target=self._play, args=(actor, gate), daemon=True))
            threads[-1].start()
        self._pass_on()
        self._finished.wait()
        if self._errors:
            raise self._errors[0]

    def sleep(self, seconds, stop=None):
        gate = self._enqueue(seconds, stop)
        self._pass_on()
        gate.acquire()

    def _play(self, actor, gate):
        gate.acquire()
        try:
            actor()
        except BaseException as error:
            self._errors.append(error)
            self._finished.set()
        else:
            self._pass_on()

    def _enqueue(self, seconds, stop):
        gate = threading.Lock()
        gate.acquire()
        when = self.now() + timedelta(seconds=seconds)
        heapq.heappush(self._sleepers, (when, next(self._arrivals), stop, gate))
        return gate

    def _pass_on(self):
        if not self._sleepers:
            self._finished.set()
            return
        while not (woken := [one for one in self._sleepers if one[2] and one[2].is_set()]):
            left = (self._sleepers[0][0] - self.now()).total_seconds()
            if left <= 0:
                woken = self._sleepers[:1]
                break
            self.advance(min(left, 0.5))  # a delayed request may land meanwhile, and wake a poll
        self._sleepers.remove(woken[0])
        heapq.heapify(self._sleepers)
        woken[0][3].release()
