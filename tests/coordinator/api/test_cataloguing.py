import json


async def test_the_catalog_shows_what_is_current_who_serves_it_and_its_findings(fleet, client):
    catalog = await client.get_catalog(with_findings=True)
    (version,) = (each for each in catalog.versions if each.app.name == "app")
    (worker,) = version.workers
    tools = {each.tool.name: each for each in catalog.tools}
    assert worker.queues == ["default"]
    assert (tools["read"].version, tools["read"].workers) == (version.id, [worker.id])
    assert not tools["on_gpu"].workers
    assert tools["fragile"].breaker and not tools["fail_read"].breaker
    assert "missing-description" in [each.rule for each in tools["read"].findings]
    assert "curious" in [each.agent.name for each in catalog.agents]

    _, out, _ = await fleet.toolrail("catalog", "list")
    assert tools["read"].tool.contract in out and worker.id in out
    _, out, _ = await fleet.toolrail("catalog", "list", "--json")
    assert [each["tool"]["name"] for each in json.loads(out)["tools"]] == sorted(tools)
