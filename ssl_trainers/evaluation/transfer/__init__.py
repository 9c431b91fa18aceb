"""The transfer of a run's features to a classifier, beside a random start."""
