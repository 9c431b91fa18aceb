"""This package holds the conformance suite, which every method must pass."""
