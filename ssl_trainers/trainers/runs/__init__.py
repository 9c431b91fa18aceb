"""Runs of the trainers: planned, trained, and opened again."""
