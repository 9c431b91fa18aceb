"""Methods that learn from the images' own labels."""
