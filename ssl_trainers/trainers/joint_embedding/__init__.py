"""These methods embed distorted views of an image close together."""
