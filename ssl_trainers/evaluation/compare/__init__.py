"""The comparison of methods under one time budget and one protocol."""
