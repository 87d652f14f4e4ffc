from typing import Literal, Self

from pydantic import Field, model_validator

from schemas.base import Rows, Schema

Estimation = Literal["ml", "mlm", "wlsmv"]


class CFAParams(Schema):
    """Tests whether the items of a questionnaire measure the specified factors."""

    model: str = Field(min_length=1, max_length=50_000)
    """In lavaan's syntax, by lines or `;`. For example `calm =~ q1 + q2 + q3; q1 ~~ q2`."""
    estimator: Estimation = "ml"
    """Maximum likelihood; the same with standard errors and a test that are robust to
    non-normality; or weighted least squares for ordinal items."""
    group: str | None = None
    """A column whose groups are tested for measurement invariance. Needs `ml`."""
    n_samples: int | None = Field(default=None, ge=3, le=10**12)
    """If set, the table is a correlation matrix computed from this many observations."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.n_samples and (self.group or self.estimator != "ml"):
            raise ValueError("with 'n_samples' should have no 'group', and estimator=ml")
        if self.group and self.estimator != "ml":
            raise ValueError("with 'group' should have estimator=ml")
        return self


class Relation(Schema):
    lhs: str
    op: Literal["=~", "~~", "~1", "|"]
    """A loading of `rhs` on `lhs`, a variance or covariance, an intercept, or a threshold."""
    rhs: str


class Parameter(Relation):
    estimate: float
    """In the items' original units."""
    se: float | None
    """The standard error: 0 for a fixed parameter, and null if it cannot be computed."""
    p_value: float | None
    """Of the hypothesis that it is zero."""
    standardized: float | None
    """With all variances at 1: lavaan's `std.all`. Null where a factor's variance is negative."""


class ModificationIndex(Relation):
    mi: float
    """The expected decrease in the unscaled chi2 if this parameter were freed."""


class Fit(Schema):
    """As in lavaan. Under `mlm` and `wlsmv`, the scaled versions."""

    chi2: float
    df: int
    """Degrees of freedom."""
    p_value: float | None
    """Of the hypothesis that the model holds exactly."""
    cfi: float
    """Comparative fit index."""
    tli: float
    """Tucker-Lewis index."""
    rmsea: float
    """Root mean square error of approximation."""
    rmsea_interval: list[float]
    """Its 90% confidence interval."""
    srmr: float
    """Standardised root mean square residual."""
    aic: float | None
    """Null under `wlsmv`, which has no likelihood."""
    bic: float | None
    scaling_factor: float | None
    """Under `mlm` and `wlsmv`: the divisor of the test statistic."""


class NestedFit(Fit):
    """With the difference test against the previous model. A small p rejects invariance."""

    chi2_difference: float | None = None
    df_difference: int | None = None
    p_value_difference: float | None = None
    cfi_difference: float | None = None


class Group(Schema):
    name: str
    n_samples: int
    factor_means: dict[str, float]
    """In the scalar model, where the first group's are 0."""
    factor_mean_errors: dict[str, float | None]
    """Their standard errors."""


class Invariance(Schema):
    configural: NestedFit
    """The same model in each group, with separate parameters."""
    metric: NestedFit
    """With equal loadings."""
    scalar: NestedFit
    """With equal intercepts too."""
    groups: list[Group]
    """In order of first appearance in the table."""


class ScaleItem(Schema):
    feature: str
    reversed: bool
    """Its loading's sign is opposite to the majority's, so it is reverse keyed for reliability."""
    item_total_correlation: float | None
    """The correlation with the sum of the other items."""
    alpha_if_deleted: float | None
    """Needs 3 items."""


class Scale(Schema):
    name: str
    """The factor, and its column in `/transform`."""
    items: list[ScaleItem]
    """Empty for a higher-order factor whose indicators are all factors."""
    alpha: float | None = None
    """Cronbach's alpha of the items' sum. Needs 2 items."""
    omega: float | None = None
    """The model-implied fraction of that sum's variance that the factor explains."""
    average_variance_extracted: float | None = None
    """The mean of its indicators' squared standardised loadings."""


class CFASummary(Schema):
    parameters: list[Parameter]
    """Of one model for all rows, whether or not there is a `group`."""
    fit: Fit
    factors: list[Scale]
    factor_correlations: Rows | None
    """In the order of `factors`. Null if one has a negative variance."""
    modification_indices: list[ModificationIndex]
    """The 20 largest."""
    invariance: Invariance | None
    """With `group`."""
    converged: bool
