"""Trained networks as files that open without this package."""
