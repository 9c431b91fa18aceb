"""These methods learn from video clips."""
