"""Numerical routines on arrays that several methods share, independent of models and tables."""
