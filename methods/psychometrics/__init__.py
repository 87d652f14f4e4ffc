"""Code shared by exploratory and confirmatory factor analysis.

KMO and Bartlett's test are in `methods.numerics.adequacy`. Each method computes McDonald's omega
from its own loadings.
"""
