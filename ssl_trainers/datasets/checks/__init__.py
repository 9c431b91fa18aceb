"""Checks warn of data that would give a misleading result."""
