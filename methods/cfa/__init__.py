"""Confirmatory factor analysis, with the conventions of R's lavaan."""

from methods.cfa.estimator import CFA

__all__ = ["CFA"]
