from toolrail.roles import Role, callers_of, may_call
from toolrail.v1.coordinator_pb2 import DESCRIPTOR

METHODS = [each.name for each in DESCRIPTOR.services_by_name["CoordinatorService"].methods]


def test_every_method_is_in_the_table_of_roles():
    assert [each for each in METHODS if not callers_of(each)] == [], "add it to toolrail/roles.py"


def test_a_method_that_is_not_in_the_table_is_refused_to_every_role():
    assert not may_call(list(Role), "Unlisted")
