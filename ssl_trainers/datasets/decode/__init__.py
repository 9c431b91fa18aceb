"""Decoders turn the bytes of a file into pixels of the wanted size."""
