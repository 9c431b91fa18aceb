"""This package finds, decodes and caches videos, and draws clips from them."""
