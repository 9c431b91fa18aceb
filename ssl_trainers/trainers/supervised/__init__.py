"""These methods learn from the images' own labels."""
