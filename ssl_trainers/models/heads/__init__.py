"""Heads map a backbone's features to what a loss takes."""
