"""Engines that fork while they share a pool."""

import os
import signal

from chains import chain, put
from hosts import pinned_bytes
from processes import descriptors, eventually, is_running, shared_memory

FORK_A_READER = """
    import processes, signal
    shown = [view.data for view in store.view(chain("a", 4))]
    room = store.reserve(["b"], [100])
    def read_when_told():
        signal.sigwait([signal.SIGUSR1])
        print(shown == [block(key) for key in chain("a", 4)], flush=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    child = processes.in_child(read_when_told)
"""


def test_a_forked_child_keeps_its_own_copy_of_a_view_and_no_pin(host):
    served = host.attached("attached-memory", memory_mib=2)
    store, parent = host.open(served), host.engine().open(served)
    assert all(put(store, chain("a", 4)))
    parent(FORK_A_READER)
    child = parent("child")
    try:
        assert pinned_bytes(store) > 0
        parent.end()
        eventually(lambda: (pinned_bytes(store), store.stats()["clients"]) == (0, 1))
        assert all(store.remove(chain("a", 4)))
        for number in range(12):
            assert all(put(store, chain(number, 4)))
        assert not shared_memory(child)
        assert not any("memfd" in name for name in descriptors(child))
    finally:
        os.kill(child, signal.SIGUSR1)
    assert parent.read_line() == b"True\n"
    eventually(lambda: not is_running(child))


def test_a_forked_child_of_the_owner_attaches_and_takes_over(host):
    parent = host.engine().open(host.way("attached-both")[0])
    parent("""
        import processes
        def child():
            with kvtier.open(settings) as own:
                assert own.stats()["role"] == "attached"
                assert all(put(own, chain("a")))
                own.flush()
                os.kill(os.getppid(), 9)
                processes.eventually(lambda: own.stats()["role"] == "owner")
                found = hits(own, chain("a"))
            print(found, flush=True)
    """)
    parent.send("os.waitpid(processes.in_child(child), 0)")
    assert parent.read_line() == b"8\n"


def test_forking_while_another_thread_attaches_and_works_harms_neither(host):
    parent = host.engine().open(host.attached("attached-both"))
    parent("""
        import concurrent.futures, processes
        exits = []
        def work():
            while len(exits) < 30:
                with kvtier.open(settings) as other:
                    assert all(put(other, ["a"])) and hits(store, ["a"]) and all(store.view(["a"]))
        def child():
            store.close()
            with kvtier.open(settings) as own:
                assert all(put(own, ["b"])) and hits(own, ["b"])
        working = concurrent.futures.ThreadPoolExecutor().submit(work)
        for _ in range(30):
            exits.append(os.waitpid(processes.in_child(child), 0)[1])
        working.result()
    """)
    assert parent("exits") == [0] * 30
