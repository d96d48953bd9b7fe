from toolrail_coordinator.signals import Signals


def woken(changed):
    was = changed.is_set()
    changed.clear()
    return was


async def test_drafts_after_the_first_wake_a_watcher_later_and_together():
    signals = Signals()
    with signals.listen("s", drafts=True) as watcher, signals.listen("s") as waiter:
        signals.notify("s", draft_only=True)
        assert woken(watcher)
        for _ in range(3):
            signals.notify("s", draft_only=True)
        assert not woken(watcher)
        await watcher.wait()
        assert not woken(waiter)


async def test_neither_an_event_nor_the_first_draft_after_it_waits_for_a_pause():
    signals = Signals()
    with signals.listen("s", drafts=True) as watcher:
        for draft_only in (True, False, True):
            signals.notify("s", draft_only=draft_only)
            assert woken(watcher)
