"""Sources list the examples in a folder, an archive, a manifest or an array."""
