"""Samplers decide which examples are drawn at which step."""
