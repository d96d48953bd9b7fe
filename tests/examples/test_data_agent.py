"""The data agent's own tests, as its teams would write them: no servers, and no model."""

import io
from unittest.mock import patch

import pytest
from PIL import Image

from toolrail.testing import Crash, LocalSession, Timeout, call, call_tool
from toolrail_examples.data_agent.analysis import analyst, run_query, warehouse
from toolrail_examples.data_agent.charts import forecaster, plot
from toolrail_examples.data_agent.warehouse import Job, Warehouse

MONTHLY = "SELECT month, sum(revenue) FROM sales GROUP BY month"
HALF_DONE, DONE = Job(MONTHLY, 0.5, False), Job(MONTHLY, 1, False)


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setattr("toolrail_examples.data_agent.analysis.POLL_SECONDS", 0)
    return Warehouse(str(tmp_path / "warehouse"), job_seconds=0)


def query(remote, sql=MONTHLY):
    return call_tool(run_query, {"sql": sql}, resources={warehouse: remote})


def test_the_agent_charts_rows_that_it_never_copies(remote):
    resources = {warehouse: remote, forecaster: lambda values, steps: [values[-1]] * steps}
    with LocalSession(analyst, tools=[plot], resources=resources) as session:
        charting = call(plot, title="Revenue", rows={"value_from": "r1"}, forecast_steps=2)
        run = session.run("Chart our revenue.", [call(run_query, sql=MONTHLY), charting, "Here."])

    assert (run.status, run.output) == ("completed", "Here.")
    assert '"forecast":[29600.0,29600.0]' in run.calls[1].result
    assert Image.open(io.BytesIO(session.download(run.files[0].id).data)).size == (900, 420)


def test_a_query_reports_its_progress(remote):
    with patch.object(remote, "job", side_effect=[HALF_DONE, DONE, DONE]):
        made = query(remote)
    assert [(each.message, each.fraction) for each in made.progress] == [("Scanning sales", 0.5)]
    assert made.value[0] == ["2026-01", 22_600]


def test_after_a_crash_it_goes_on_with_the_same_job(remote):
    with (
        patch.object(remote, "job", side_effect=[HALF_DONE, Crash(), DONE, DONE]),
        patch.object(remote, "submit", wraps=remote.submit) as submit,
    ):
        assert len(query(remote).value) == 12
    submit.assert_called_once()


def test_a_timeout_stops_the_job(remote):
    with patch.object(remote, "job", side_effect=Timeout()):
        assert query(remote).error == "timeout"
    assert [each.is_cancelled for each in remote.jobs()] == [True]


@pytest.mark.parametrize("sql", ["SELECT cost FROM sales", "DELETE FROM sales", "ATTACH 'x' AS x"])
def test_a_query_can_only_read_what_is_there(remote, sql):
    assert (query(remote, sql).error, remote.jobs()) == ("bad_query", [])


def test_the_forecast_follows_the_trend(monkeypatch):
    monkeypatch.setenv("FORECASTER_LOAD_SECONDS", "0")
    made = call_tool(plot, {"title": "Loss", "rows": [["a", 1], ["b", -1]], "forecast_steps": 1})
    assert (made.value["forecast"], made.contents[0].media_type) == ([-3], "image/png")


def test_one_row_is_no_chart():
    assert call_tool(plot, {"title": "Sales", "rows": [["a", 1]]}).error == "invalid_arguments"
