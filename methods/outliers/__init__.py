"""Outlier detection: the statistics that methods share, their calibration, and explanations."""
