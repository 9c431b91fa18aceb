"""The conformance suite, which every method must pass."""
