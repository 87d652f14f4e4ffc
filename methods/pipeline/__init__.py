"""Fitting, inference, export and serialization of a `Model`, which wraps a sklearn `Pipeline`."""
