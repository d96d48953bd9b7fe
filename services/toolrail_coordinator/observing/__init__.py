"""Spans and metrics. Most are read off events as they are appended."""
