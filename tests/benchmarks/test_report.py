from xml.etree import ElementTree

import pytest

from benchmarks import chart, table
from benchmarks.standings import standings


def trial(rate, cpu=1.0, workload="throughput"):
    return {workload: {"calls_per_s": rate, "cpu_ms_per_call": cpu}}


def long(stored_bytes):
    times = dict.fromkeys(["round_10_ms", "round_200_ms", "wall_ms"], 1)
    return {"long": {**times, "stored_bytes": stored_bytes}}


def cells(trials):
    """The table's rows, from the first system's column on."""
    head, _rule, *rows = table.render(standings(trials)).splitlines()
    return [[cell.strip() for cell in line.split("|")[3:-1]] for line in (head, *rows)]


def test_a_cell_is_the_median_of_its_trials():
    assert cells({"toolrail": [trial(9000), trial(100), trial(1200)]})[1] == ["1,200"]


def test_the_lead_is_over_each_rows_best_durable_peer_and_higher_is_better():
    head, rate, cpu = cells(
        {
            "toolrail": [trial(600, 0.5)],
            "langgraph": [trial(300, 5)],
            "langgraph:async": [trial(400, 2)],
            "dbos": [trial(100, 4)],
        }
    )
    assert head[3:] == ["DBOS", "Best peer", "Lead", "Goal", "Stretch", "Met"]
    assert rate == ["600", "300", "400", "100", "LangGraph", "2.0x", "5x", "10x", "no"]
    assert cpu[4:] == ["DBOS", "8.0x", "5x", "10x", "goal"]


@pytest.mark.parametrize(
    ("rate", "lead", "met"),
    [(499, "4.9x", "no"), (500, "5.0x", "goal"), (1000, "10.0x", "stretch")],
)
def test_a_lead_reads_as_its_goal_only_if_it_meets_it(rate, lead, met):
    row = cells({"toolrail": [trial(rate)], "dbos": [trial(100)]})[1]
    assert row[3:] == [lead, "5x", "10x", met]


@pytest.mark.parametrize("peer", [600_000, 10**8])
@pytest.mark.parametrize(
    ("ours", "met"), [(830_000, "no"), (820_000, "goal"), (500_000, "stretch")]
)
def test_the_goal_for_bytes_does_not_depend_on_the_peers(ours, peer, met):
    row = cells({"toolrail": [long(ours)], "dbos": [long(peer)]})[-1]
    assert row[4:] == ["0.82 MB", "0.54 MB", met]


def test_there_is_no_lead_without_toolrail():
    assert cells({"dbos": [trial(100)]}) == [["DBOS"], ["100"], ["1.00"]]


def test_writes_are_compared_with_the_peers_ordinary_figures():
    trials = {"toolrail": [trial(50, workload="throughput:write")], "dbos": [trial(100)]}
    assert cells(trials)[1] == ["50", "100", "DBOS", "0.5x", "1x", "2x", "no"]


def test_the_charts_bars_are_as_long_as_the_leads():
    trials = {"toolrail": [trial(200, 1)], "dbos": [trial(100, 6)]}
    svg = ElementTree.fromstring(chart.draw(standings(trials)))
    *_, rate, cpu = svg.iterfind("{*}rect")
    assert float(cpu.get("width")) == pytest.approx(3 * float(rate.get("width")))
    assert rate.get("fill") != cpu.get("fill")
    assert {"2.0x", "6.0x", "throughput: calls/s"} <= set(svg.itertext())
