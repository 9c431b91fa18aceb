"""Each module reads one format that Pillow does not read whole, and `registry` lists them."""
