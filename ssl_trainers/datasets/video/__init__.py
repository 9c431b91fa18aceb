"""Find, decode, cache and cut videos."""
