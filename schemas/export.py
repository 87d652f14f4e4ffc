"""The options of a model's export."""

from typing import Literal, Self

from pydantic import Field, model_validator

from schemas.base import Schema

Dialect = Literal["duckdb", "postgres", "bigquery", "snowflake", "spark"]


class ExportOptions(Schema):
    format: Literal["joblib", "onnx", "sql"] = "joblib"
    """A scikit-learn pipeline, an ONNX model or a SQL query."""
    dialect: Dialect = "duckdb"
    """For `sql`: the database that runs the query."""
    table: str = Field(default="data", max_length=1024, pattern=r"^[^.\x00]+(\.[^.\x00]+){0,2}$")
    """For `sql`: the table to score, without quotes. Dots separate a catalog and a schema."""

    @model_validator(mode="after")
    def _check_sql_options(self) -> Self:
        if self.format != "sql" and self.model_fields_set - {"format"}:
            raise ValueError("'dialect' and 'table' need format=sql")
        return self
