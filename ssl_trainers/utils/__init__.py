"""Every other package uses these helpers for errors, files, the console and lazy imports."""
