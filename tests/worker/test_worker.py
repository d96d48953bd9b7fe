def test_one_warning_at_start_names_the_tools_that_declare_no_effect(fleet):
    (warning,) = [line for line in fleet.workers[0].log.splitlines() if "no effect" in line]
    assert '"warning"' in warning and "append" in warning and "effect=" in warning
    assert "read_total" not in warning and "write_total" not in warning
