"""Metrics are functions of NumPy arrays: accuracy, intervals, mAP, FID and others."""
