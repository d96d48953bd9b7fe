"""What a run has in view while the catalog changes under it."""

from types import SimpleNamespace

from tests.coordinator.core.sessions import Log, read
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Agent, App
from toolrail_coordinator.core.budget import budget_for
from toolrail_coordinator.core.catalog import Catalog, Version
from toolrail_coordinator.in_view import InView


def catalog(version):
    tools = [read(f"t{n}", description=f"{version} " * 200, contract=f"c{n}") for n in range(30)]
    agent = Agent(
        name="agent", instructions=version, tools=[each.name for each in tools], max_tools_shown=20
    )
    return Catalog([Version(App(tools=tools, agents=[agent]), {"worker": []})])


def under_way(*versions):
    """A run that has made its first request, after which a new version is deployed."""
    log, catalogs = Log(), [catalog(each) for each in versions]
    log.lease = SimpleNamespace(tenant="")
    log.start()
    in_view = InView(lambda: catalogs[0], log, lambda: None)
    in_view.pin()
    log.request()
    catalogs.reverse()
    return log, in_view


def test_thinning_keeps_the_versions_that_the_run_started_with():
    log, in_view = under_way("old", "new")
    in_view.thin_out(budget_for(log.session, 8000))
    assert 2 < len(log.session.tools) < 20
    assert "new" not in str(log.session.pinned)


def test_a_failed_request_is_not_pinned_again_so_a_bad_grammar_stays_off():
    log, in_view = under_way("old")
    in_view.thin_out(budget_for(log.session, 8000))
    log.append(pb.Event(model_failed=pb.ModelFailed(bad_grammar=True, transient=True)))
    in_view.pin()
    in_view.thin_out(budget_for(log.session, 8000))
    assert log.session.grammar_failed
