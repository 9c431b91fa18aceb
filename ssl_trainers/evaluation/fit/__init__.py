"""The best model that a few labels allow, within a time budget."""
