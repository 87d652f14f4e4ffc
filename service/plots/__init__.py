"""Plots of models and diagnoses. This package loads matplotlib, so import it only in a worker."""
