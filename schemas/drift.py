"""The request and response of `/drift`."""

from pydantic import Field

from schemas.base import Notice, Schema
from schemas.requests import MissingCodes
from schemas.tables import Label, TableOrDataset


class DriftOptions(TableOrDataset):
    model_id: str = Field(max_length=128)
    """A model's id or name."""
    missing_values: MissingCodes | None = None
    """Missing-value codes for these rows, in addition to the model's."""


class BeforeAndNow(Schema):
    training: float | None
    now: float | None


class FeatureDrift(Schema):
    psi: float
    """The population stability index: 0 for no change. It is biased upward in small samples. For a
    vector, it is that of the entry with the most significant change."""
    drifted: bool
    """Whether the change is statistically significant and `psi` is at least 0.05, or the feature
    has an emerging group."""
    change: str | None
    """A description of the change. Null unless `drifted` is true."""
    missing_share: BeforeAndNow
    median: BeforeAndNow | None = None
    """Null unless the feature is a numeric scalar."""
    unseen_share: float | None = None
    """For a categorical feature: the fraction of rows whose category was not seen in training."""


class EmergingGroup(Schema):
    """Similar new rows, in a region where the training table has almost none."""

    feature: str
    """The vector, text or sparse feature in which the rows are similar."""
    size: int
    """`share` times `n_rows`. For a large table, it is estimated from a sample."""
    share: float
    examples: list[Label]
    """Up to five rows, the most central first: their labels, or else their indices from 0."""
    texts: list[str] | None
    """The start of each example's text. Null if the table has no column of free text."""


class ClusterDrift(Schema):
    psi: float
    drifted: bool
    cluster_ids: list[int]
    """The label of each entry of the other lists."""
    cluster_names: list[str | None] | None
    """Each cluster's name, or null if it has none. Null if no cluster has a name."""
    training_shares: list[float]
    """The fraction of training rows in each cluster. The remainder to 1 is noise."""
    shares: list[float]


class Drift(Schema):
    model_id: str
    drifted: bool
    """Whether any feature, the cluster proportions or the outlier rate has drifted."""
    verdict: str
    """A text summary of the result and its causes."""
    n_rows: int
    n_compared: int
    """Fewer than `n_rows` if a large table was sampled."""
    features: dict[str, FeatureDrift]
    """All columns of an embedding matrix are one feature, named `embedding`."""
    emerging: list[EmergingGroup] | None
    """The 50 largest groups, in descending size. Null if the model has no vector, text or sparse
    feature, or was fitted by release 0.2.0."""
    clusters: ClusterDrift | None
    """Null for a reduction, and if no row could be scored."""
    outlier_share: float | None
    """The outlier rate: about 0.01 without drift. Null if the model does not flag outliers."""
    outliers_drifted: bool
    """Whether `outlier_share` is above 0.03 and its increase is statistically significant."""
    warnings: list[Notice]
