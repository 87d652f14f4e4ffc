"""Fit and predict without a server, for tests that need many fits or large ones."""

import numpy as np

from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from schemas.limits import Limits
from schemas.requests import FitOptions


def make_table(rows):
    names = list(rows.columns) if hasattr(rows, "columns") else None
    return Table(np.ascontiguousarray(rows, dtype=float), names)


def fit_in_process(method, rows, params=None, **members):
    options = FitOptions(method=method, params=params or {}, **members)
    return fit_model(make_table(rows), options, Limits())


def predict_in_process(model, rows):
    return model.predict(make_table(rows), Limits()).fields
