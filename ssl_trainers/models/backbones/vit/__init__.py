"""This package holds the vision transformer that published weights fit, and its two formats."""
