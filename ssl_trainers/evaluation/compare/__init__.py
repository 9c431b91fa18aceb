"""This package compares methods under one time budget and one protocol."""
