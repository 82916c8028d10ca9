"""What an engine does throughout a test of the cluster's faults. Every byte read is checked."""

import collections
import os
import threading
import time

from chains import chain, hits, put

from kvtier import Status

PAUSE_S = 0.2
# The others' chains are read this many rounds after they were put, with no flush in between.
LAG_ROUNDS = 2


def stock_of(name):
    """Stored on its own node before the load starts."""
    return chain(f"{name}/stock", 4)


def news_of(name, number):
    return chain(f"{name}/{number}", 2)


def lookup(store, keys):
    return store.lookup(keys)


class Load:
    """Over and over it puts a chain, reads its own stock, and reads the others' stock and news.

    Each engine has a file in `board`, whose size is the number of its last chain.
    """

    def __init__(self, store, name, board):
        self.store, self.name, self.board = store, name, board
        self.owner_is_up, self.spreads = True, name == "spreads"
        self.problems, self.slowest_s, self.local_rounds = [], 0, 0
        self.rounds = []  # When each began, and the chains that it missed.
        self._news = collections.deque(maxlen=LAG_ROUNDS + 1)
        self._stopped = threading.Event()
        steps = self._put, self._read_own, self._read_others
        self._threads = [threading.Thread(target=self._repeat, args=[step]) for step in steps]
        for thread in self._threads:
            thread.start()

    def stop(self):
        self._stopped.set()
        for thread in self._threads:
            thread.join()

    def rounds_since(self, start):
        return [(began, missed) for began, missed in self.rounds if began > start]

    def _repeat(self, step):
        while not self._stopped.wait(PAUSE_S):
            try:
                step()
            except Exception as error:
                self.problems.append(f"{step.__name__}: {error!r}")

    def _timed(self, call, keys):
        start = time.monotonic()
        outcome = call(self.store, keys)
        self.slowest_s = max(self.slowest_s, time.monotonic() - start)
        return outcome

    def _read(self, keys):
        return self._timed(lookup, keys) + self._timed(hits, keys) == 2 * len(keys)

    def _put(self):
        was_up, own = self.owner_is_up, self.board / self.name
        number = own.stat().st_size + 1
        statuses = self._timed(put, news_of(self.name, number))
        os.truncate(own, number)
        # One that has waited for a master and a peer may have too little time left for a busy host.
        allowed = {Status.OK, Status.TIMEOUT} if self.spreads else {Status.OK}
        assert set(statuses) <= allowed or not (was_up and self.owner_is_up), statuses

    def _read_own(self):
        was_up = self.owner_is_up
        assert self._read(stock_of(self.name)) or not (was_up and self.owner_is_up)
        self.local_rounds += 1

    def _read_others(self):
        began = time.monotonic()
        others = [file for file in self.board.iterdir() if file.name != self.name]
        self._news.append([news_of(file.name, file.stat().st_size) for file in others])
        stock = [[stock_of(file.name)[len(self.rounds) % 4]] for file in others]
        self.rounds.append(
            (began, [keys for keys in stock + self._news[0] if not self._read(keys)])
        )
