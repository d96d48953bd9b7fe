from benchmarks.bfcl.cases import Case
from benchmarks.bfcl.ranking import catalog_of, measure


def case(question, description):
    tool = {"name": "find", "description": description, "parameters": {}}
    return Case("case", question, [tool], [("find", {})])


def test_a_namesake_of_the_right_tool_is_in_the_catalog_and_is_a_miss():
    cases = [
        case("a hotel", "Hotels"),
        case("any hotel", "Hotels"),
        case("a flight", "Flights"),
        case("a hotel", "Flights"),
    ]
    catalog = catalog_of(cases)
    assert [tool.name for tool in catalog.values()] == ["find", "find-"]
    assert measure("title", cases, catalog) == 3 / 4
