"""Curation chooses the images to label, and finds what is wrong with a set."""
