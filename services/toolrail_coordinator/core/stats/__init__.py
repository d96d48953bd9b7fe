"""Figures on runs and calls: a tally of each run, their sums, and hints."""
