"""Diagnoses a sparse matrix by its principal components, which is what a fit on it uses."""

from methods.diagnostics import diagnosis as dense
from methods.diagnostics.advice import build_advice
from methods.diagnostics.correlations import CORRELATION_FIELDS
from methods.pipeline.fitting import fit_model
from methods.pipeline.sparse_rows import count_default_components
from methods.preprocessing.source import RowSource
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import TrainingTable
from methods.preprocessing.vectors import build_vector_table
from schemas.base import Notice
from schemas.diagnosis import DiagnoseOptions, Diagnosis, RecommendedFit
from schemas.limits import Limits
from schemas.requests import FitOptions, Preprocess


def diagnose(rows: Table | RowSource, options: DiagnoseOptions, limits: Limits) -> Diagnosis:
    """Return statistics, data quality findings and recommended fits for `rows`."""
    if not isinstance(rows, Table) or rows.sparse_rows is None:
        return dense.diagnose(rows, options, limits)
    training, preprocess = TrainingTable.from_table(rows, options, limits), options.preprocess
    reduce, params = preprocess.reduce, {"n_components": count_default_components(training)}
    if reduce and reduce.method == "pca":
        params, reduce = reduce.params, None
    unreduced = preprocess.model_copy(update={"reduce": None})
    model = fit_model(rows, FitOptions(method="pca", params=params, preprocess=unreduced), limits)
    scores = model.transform(rows, limits).fields["data"]
    score_options = DiagnoseOptions(
        preprocess=Preprocess(reduce=reduce, missing_values=[]), random_state=options.random_state
    )
    diagnosis = dense.diagnose(build_vector_table(scores, "pc"), score_options, limits)

    recommended, count = diagnosis.recommended, scores.shape[1]
    recommended.reduction = RecommendedFit(
        method="pca",
        params={**params, "n_components": count},
        preprocess=unreduced.model_dump(exclude_defaults=True),
    )
    for fit in filter(None, [recommended.clustering, recommended.segmentation]):
        reduction = {"reduce": fit.preprocess["reduce"]} if "reduce" in fit.preprocess else {}
        fit.preprocess = preprocess.model_dump(exclude_defaults=True) | reduction
        fit.features = fit.exclude = None
    if diagnosis.segments:
        diagnosis.segments.features = training.schema.features
    for field in CORRELATION_FIELDS:
        setattr(diagnosis, field, None)
        diagnosis.unavailable[field] = "A sparse matrix is examined by its uncorrelated components."
    diagnosis.advice = build_advice(diagnosis, training, is_questionnaire=False)
    diagnosis.n_rows, diagnosis.column_roles = rows.n_rows, training.roles
    message = (
        f"The matrix is sparse, so the figures describe its first {count:,} principal components, "
        f"which have {sum(model.document.summary['explained_variance_ratio']):.0%} of its variance."
    )
    diagnosis.warnings.insert(0, Notice(code="sparse_reduced", message=message))
    return diagnosis
