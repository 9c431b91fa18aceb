"""This package turns results into plots, tables and the HTML report."""
