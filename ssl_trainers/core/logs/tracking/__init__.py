"""This package copies a run's logs to Weights & Biases or MLflow, as --log-to asks."""
