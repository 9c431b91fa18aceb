"""The pictures that evaluators draw."""
