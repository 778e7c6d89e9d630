import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from yolo_edge.runtime.gpu import copiers

LARGE = 1 << 30


def threads_used(jobs, total_bytes):
    """The thread that ran each job."""
    used = []
    copiers.Copiers().run([lambda: used.append(threading.current_thread())] * jobs, total_bytes)
    return used


def test_only_a_large_batch_is_shared_out():
    own = threading.current_thread()
    assert threads_used(1, LARGE) + threads_used(8, 1000) == [own] * 9
    shared = threads_used(7, LARGE)
    assert (len(shared), shared.count(own)) == (7, 2)


def test_the_caller_does_it_all_once_the_pool_has_ended(monkeypatch):
    with ThreadPoolExecutor() as pool:
        monkeypatch.setattr(copiers, "_HELPERS", pool)
    assert threads_used(7, LARGE) == [threading.current_thread()] * 7


def test_a_helpers_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        copiers.Copiers().run([list, lambda: 1 / 0], LARGE)


def test_what_an_interrupted_run_left_is_waited_for():
    def interrupt():
        raise KeyboardInterrupt

    team, release, done = copiers.Copiers(), threading.Event(), []
    with pytest.raises(KeyboardInterrupt):
        team.run([interrupt, lambda: done.append(release.wait(60))], LARGE)
    threading.Timer(0.05, release.set).start()
    team.settle()
    assert done == [True]
