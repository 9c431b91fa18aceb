"""This package finds, decodes, caches and samples examples, without a neural-network framework."""
