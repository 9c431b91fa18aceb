"""This package says how good a run is, by its own metrics and by a classifier on its features."""
