"""Whatever befell a session, a what-if that changes nothing finds nothing."""

from random import Random
from types import SimpleNamespace

from tests.coordinator.core.sessions import REQUEST
from tests.coordinator.core.test_promises import Sessions
from tests.coordinator.core.world import TOOLS, World
from toolrail.v1 import what_if_pb2 as api
from toolrail.v1.catalog_pb2 import Agent, App
from toolrail_coordinator.core.catalog import Catalog
from toolrail_coordinator.core.trials.likeness import Likeness
from toolrail_coordinator.core.trials.recording import Recording
from toolrail_coordinator.core.trials.what_if import WhatIf
from toolrail_coordinator.trial import Trial


def eventful_world(random):
    machine = Sessions()
    machine.world = World(
        {
            "max_steps": random.choice([20, 3]),
            "max_calls": random.choice([100, 6]),
            "max_failed_steps": random.choice([0, 2]),
            "max_seconds": random.choice([0, 100]),
            "max_parallel_calls": random.choice([1, 16]),
        },
        checks_every_event=False,
    )
    machine.world.start("Hello.")
    for _ in range(15):
        machine.interfere_and_go_on(random)
    return machine.world


async def never_asked(_):
    return SimpleNamespace(
        context=None, can_constrain=False, settings_for=lambda *_, **__: REQUEST.settings
    )


async def test_the_recorded_replies_lead_to_the_recorded_steps():
    for seed in [*range(30), 688]:
        world = eventful_world(Random(seed))
        agent = Agent(name="agent", instructions="Help.", tools=TOOLS, **world.limits)
        catalog = Catalog().with_app(App(agents=[agent], tools=TOOLS.values()))
        recording = Recording("session", world.log.events(), world.session.head)
        request = api.ReplayWhatIfRequest(asking=api.ASKING_NEVER)
        script = WhatIf(
            recording, Likeness(catalog.toolbox("agent"), ignores_wording=False), request
        )
        parts = SimpleNamespace(
            models=SimpleNamespace(get=never_asked),
            quotas=SimpleNamespace(counts_tokens=lambda _: False),
            metrics=None,
            is_tracing=False,
            catalogs=SimpleNamespace(of=lambda _: Catalog()),
        )
        trial = Trial(parts, "tenant", script, request.variation, "session")
        await trial.play(catalog, "agent", [])

        report = script.comparison.report(trial.session, ())
        assert (seed, str(report.divergence), list(report.misfits)) == (seed, "", [])
        assert len(report.steps) == sum(len(run.steps) for run in recording.runs), seed
