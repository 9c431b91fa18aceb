"""This package holds what a method declares, and its networks once they are built."""
