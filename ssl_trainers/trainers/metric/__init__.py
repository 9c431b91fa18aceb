"""Metric learning, which embeds the images of an identity close together."""
