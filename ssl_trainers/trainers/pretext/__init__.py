"""These methods learn features by solving a pretext task."""
