"""The HTTP face of Toolrail. It is only a client of the coordinator, and has no key of its own."""
