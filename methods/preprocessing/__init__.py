"""Converts a table to the imputed and scaled feature matrix that an estimator takes."""
