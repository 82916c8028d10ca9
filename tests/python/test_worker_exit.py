"""Workers that multiprocessing forked, and that end without closing their stores."""

import pytest
from chains import chain, hits, put

WORKER = """
    import multiprocessing, threading
    forking = multiprocessing.get_context("fork")
    opened, done = forking.Event(), forking.Event()

    def finish():
        threading.main_thread().join()
        put(store, chain("late"))

    def work():
        global store
        store = kvtier.open(settings)
        opened.set()
        done.wait()
        if threaded:
            threading.Thread(target=finish).start()

    worker = forking.Process(target=work)
    worker.start()
    opened.wait()
"""


@pytest.mark.parametrize("threaded", [False, True], ids=["alone", "with-a-thread"])
def test_an_owner_that_is_a_forked_worker_flushes_for_its_clients(host, threaded):
    settings = host.way("attached-both")[0]
    parent = host.engine()
    parent(WORKER, settings=settings, threaded=threaded)
    store = host.open(settings)
    assert all(put(store, chain("a")))
    parent("done.set(); worker.join()")
    store.flush()
    assert hits(store, chain("a")) == 8
    assert hits(store, chain("late")) == 8 * threaded
