"""This package declares the typed settings of a run."""
