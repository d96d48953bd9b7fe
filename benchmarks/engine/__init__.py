"""The coordinator's model client against a running SGLang: what must hold, and how fast it is."""
