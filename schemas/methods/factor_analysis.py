from typing import Annotated, Literal

from pydantic import Field

from schemas.base import RandomState, Rows, Schema
from schemas.methods.pca import ComponentEvidence

MAX_FACTORS = 500

Extraction = Literal["minres", "ml", "principal_axis"]
Rotation = Literal["varimax", "quartimax", "promax", "oblimin", "geomin", "none"]


class FactorAnalysisParams(Schema):
    """Estimates the latent factors that the items of a questionnaire measure."""

    n_components: Annotated[int, Field(ge=1, le=MAX_FACTORS)] | Literal["auto"] = "auto"
    """Number of factors. `auto` uses parallel analysis."""
    extraction: Extraction = "minres"
    """Minimum residual, maximum likelihood, or principal axis."""
    rotation: Rotation = "varimax"
    """`promax`, `oblimin` and `geomin` let the factors correlate."""
    kaiser_normalization: bool | None = None
    """Give every feature the same weight in the rotation. Default: for varimax and promax."""
    correlation: Literal["pearson", "polychoric"] = "pearson"
    """`polychoric` suits Likert items: integers, with at most 12 values each."""
    scores: Literal["regression", "bartlett"] = "regression"
    """The factor score estimator of `/transform`."""
    cutoff: float = Field(default=0.4, gt=0, le=1)
    """The minimum absolute loading of a salient item."""
    n_samples: int | None = Field(default=None, ge=3, le=10**12)
    """If set, the table is a correlation matrix computed from this many observations."""
    random_state: RandomState = 0


class ModelFit(Schema):
    """Fit indices, as in R's psych. An index that is undefined for the model is null."""

    n_samples: float
    """The sample size: the row count, the sum of weights, or that of a correlation matrix."""
    df: int
    """Degrees of freedom."""
    rmsr: float
    """Root mean square of the residual correlations."""
    chi2: float | None = None
    """The likelihood ratio statistic, with Bartlett's correction."""
    p_value: float | None = None
    """Of the hypothesis that this number of factors is sufficient."""
    rmsea: float | None = None
    """Root mean square error of approximation."""
    rmsea_interval: list[float] | None = None
    """Its 90% confidence interval."""
    tli: float | None = None
    """Tucker-Lewis index."""
    bic: float | None = None
    """chi2 - df log(n). Lower is better."""


class Residual(Schema):
    features: list[str]
    """The two features."""
    residual: float
    """Their observed minus their model-implied correlation."""


class SalientItem(Schema):
    feature: str
    loading: float
    reversed: bool
    """Its loading is negative, so it is reverse keyed for alpha and omega."""


class Factor(Schema):
    name: str
    """Its column in `/transform`."""
    items: list[SalientItem]
    """The features whose absolute loading is at least `cutoff`, in descending order of it."""
    alpha: float | None = None
    """Cronbach's alpha of the items' sum, in their original units. Needs 2 items."""
    standardized_alpha: float | None = None
    """Cronbach's alpha of the standardised items."""
    omega: float | None = None
    """McDonald's omega total, from one factor fitted to these items alone. Needs 3 items."""


class FactorAnalysisSummary(Schema):
    loadings: Rows
    """Feature by factor: the pattern matrix. In a first version, the largest factor is first,
    and each has a positive sum."""
    structure: Rows
    """Feature by factor: their correlations."""
    factor_correlations: Rows
    """The identity, unless the rotation is oblique."""
    communalities: list[float]
    """The fraction of each feature's variance that the factors explain."""
    uniquenesses: list[float]
    """1 - communality."""
    ss_loadings: list[float]
    """The variance that each factor explains. They sum to the communalities' sum."""
    explained_variance_ratio: list[float]
    """`ss_loadings` as fractions of the total variance."""
    cumulative_variance_ratio: list[float]
    """The cumulative sum of `explained_variance_ratio`."""
    common_variance_ratio: list[float]
    """`ss_loadings` as fractions of the explained variance."""
    score_weights: Rows
    """Feature by factor: a standardised row times this gives its scores."""
    factors: list[Factor]
    """Each factor's salient items, and their reliability as a scale."""
    model: str | None = None
    """The factors that have two salient items or more, as the `model` of `method=cfa`."""
    fit: ModelFit
    largest_residuals: list[Residual]
    """The ten pairs of features with the largest absolute residual correlations."""
    kmo: float
    """Kaiser-Meyer-Olkin sampling adequacy of the Pearson correlations."""
    eigenvalues: list[float]
    """Of the Pearson correlation matrix, largest first."""
    parallel_analysis: ComponentEvidence | None
    """With `n_components=auto`: the evidence for the count."""
    polychoric_correlations: Rows | None
    """The matrix that was factored, with `correlation=polychoric`."""
