"""This package holds the optimizers and the learning-rate schedules."""
