"""Code shared by the density-based clusterers, DBSCAN and HDBSCAN.

Their nearest-neighbour search is `methods.numerics.neighbors`.
"""
