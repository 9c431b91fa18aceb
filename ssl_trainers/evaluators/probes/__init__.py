"""Probes are simple classifiers on fixed features."""
