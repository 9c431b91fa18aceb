"""Methods that learn features by solving a made-up task."""
