"""Exploratory factor analysis, with the conventions of R's psych."""

from methods.factor_analysis.estimator import FactorAnalysis

__all__ = ["FactorAnalysis"]
