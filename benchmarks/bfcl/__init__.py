"""Benchmarks on the Berkeley Function Calling Leaderboard's single-turn sets."""
