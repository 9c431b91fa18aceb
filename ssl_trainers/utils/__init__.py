"""Plumbing that every other package uses: errors, files, the console and lazy imports."""
