from tests.soak.gauges import is_rising


def test_only_growth_that_goes_on_is_a_trend():
    assert is_rising("MiB", [100, 103, 106]) and is_rising("keys", [5, 500, 1000])
    for flat in ([100, 101, 102], [100, 120, 120], [100, 130, 110]):
        assert not is_rising("MiB", flat)
