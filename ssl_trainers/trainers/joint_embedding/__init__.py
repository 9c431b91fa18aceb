"""Methods that embed distorted views of an image close together."""
