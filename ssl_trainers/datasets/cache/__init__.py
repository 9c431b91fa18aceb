"""The cache folder keeps decoded pixels and other results between runs."""
