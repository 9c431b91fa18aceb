"""How good a run is: its own measure, and its features under a classifier."""
