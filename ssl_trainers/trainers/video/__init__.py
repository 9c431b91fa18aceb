"""Methods on video clips."""
