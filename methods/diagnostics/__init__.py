"""Data quality checks and model recommendations for `/diagnose`."""

from methods.diagnostics.sparse_input import diagnose

__all__ = ["diagnose"]
