"""This package plans runs, trains them, and opens them again."""
