"""Metric learning embeds the images of an identity close together."""
