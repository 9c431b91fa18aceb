"""Evaluators measure a run, both while it trains and afterwards."""
