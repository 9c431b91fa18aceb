"""The skeleton that every method shares."""
