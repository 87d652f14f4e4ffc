"""Resource limits of one request. Each limit is a setting of the service."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from schemas.errors import LatentiaError, LimitExceededError

OPERATIONS_PER_SECOND = 2e10
"""float64 multiply-adds per second of one AVX2 core in a large matrix product."""


class Limits(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    max_body_bytes: PositiveInt = 2 * 2**30
    """Maximum size of a request body."""
    max_expanded_bytes: PositiveInt = 2 * 2**30
    """Maximum size of compressed input after decompression."""
    max_cells: PositiveInt = 250_000_000
    """Maximum number of cells (rows times columns) in a table or a result."""
    max_columns: PositiveInt = 100_000
    """Maximum number of columns in a table."""
    max_categories: PositiveInt = 1_000
    """Maximum number of distinct values in a one-hot encoded text column."""
    max_pixels: PositiveInt = 120_000_000
    """Maximum total number of pixels in a request's images."""
    max_pairwise_rows: PositiveInt = 10_000
    """Maximum number of rows in a fit that stores a value for every pair of rows."""
    max_pairwise_features: PositiveInt = 5_000
    """Maximum number of features in a fit that stores a value for every pair of features."""
    max_neighbor_rows: PositiveInt = 1_000_000
    """Maximum number of rows in a fit that searches every row's nearest neighbours."""
    max_fit_operations: PositiveFloat = 1.5e14
    """Maximum estimated operation count of a fit. The default is about two hours on one core."""

    def check(
        self,
        limit: str,
        amount: float,
        description: str,
        remedy: str = "Send less data",
        error: type[LatentiaError] = LimitExceededError,
    ) -> None:
        """Raise `error` if `amount` exceeds the limit named `limit`.

        `description` is a plural noun phrase that says what `amount` counts.
        """
        maximum = getattr(self, limit)
        if amount > maximum:
            raise error(
                f"{amount:,} {description} exceed the limit of {maximum:,.15g} ({limit}). "
                f"{remedy}, or raise LATENTIA_{limit.upper()}."
            )

    def check_work(self, operations: float, remedy: str) -> None:
        """Raise `LimitExceededError` if `operations` exceeds `max_fit_operations`.

        Count other work as the number of multiply-adds that takes the same time. If the count
        depends on the data, pass the best case: `max_fit_seconds` still stops a slow fit.
        """
        if operations > self.max_fit_operations:
            hours = operations / OPERATIONS_PER_SECOND / 3600
            raise LimitExceededError(
                f"This fit would take about {operations:.2g} operations, or "
                f"{float(f'{hours:.2g}'):,g} hours of one core. That exceeds the limit of "
                f"{self.max_fit_operations:g} (max_fit_operations). {remedy}, or raise "
                "LATENTIA_MAX_FIT_OPERATIONS and LATENTIA_MAX_FIT_SECONDS."
            )
