"""The task `masks`, in which each pixel belongs to a class."""
