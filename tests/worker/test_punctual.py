import select
import selectors
import socket

from toolrail_worker.runner.punctual import PunctualSelector


def test_a_timeout_reaches_the_kernel_unrounded(monkeypatch):
    waits, real = [], select.select
    monkeypatch.setattr(select, "select", lambda *given: waits.append(given[3]) or real(*given))
    with PunctualSelector() as selector:
        assert selector.select(0.0002) == []
    assert waits == [0.0002]


def test_a_ready_file_ends_the_wait():
    ours, theirs = socket.socketpair()
    with ours, theirs, PunctualSelector() as selector:
        key = selector.register(ours, selectors.EVENT_READ)
        theirs.send(b"x")
        for timeout in (None, 0, 3600):
            assert selector.select(timeout) == [(key, selectors.EVENT_READ)]


def test_it_still_waits_in_a_process_with_more_files_than_select_takes(monkeypatch):
    monkeypatch.setattr(PunctualSelector, "fileno", lambda _: 1024)
    with PunctualSelector() as selector:
        assert selector.select(0.001) == []
