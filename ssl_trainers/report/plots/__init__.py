"""This package draws the plots of reports."""
