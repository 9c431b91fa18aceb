"""This package writes trained networks as files that open without this package."""
