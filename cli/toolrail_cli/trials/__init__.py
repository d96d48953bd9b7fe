"""What `replay` and `eval` need to try an agent: its changes, cases, verdicts and their report."""
