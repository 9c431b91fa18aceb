"""This package writes a run's logs, TensorBoard events, montages and warnings."""
