"""This package stores a run, and starts one from what is stored."""
