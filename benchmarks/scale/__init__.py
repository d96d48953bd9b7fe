"""What Toolrail costs as sessions, history and workers grow."""
