"""Time a million rows through each export. PostgreSQL's programs must be on PATH."""

import time
from io import BytesIO

import duckdb
import onnxruntime
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import (
    encode_npy,
    fit_over_http,
    format_duration,
    make_blobs,
    print_header,
    print_row,
    send_request,
    start_latentia,
)
from tests.support.backends import Postgres

ROW_COUNT, FEATURE_COUNT = 1_000_000, 8
CASES = {
    "pca": {"n_components": 3},
    "kmeans": {"n_clusters": 4},
    "gaussian_mixture": {"n_clusters": 4, "covariance_type": "full"},
    "latent_class": {"n_clusters": 4},
}


def time_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return format_duration(time.perf_counter() - start_time)


def load_databases(X, postgres):
    """Create the table `data` in both databases, and return their connections by dialect."""
    table, file = pa.table({f"x{index}": column for index, column in enumerate(X.T)}), BytesIO()
    database = duckdb.connect()
    database.from_arrow(table).create("data")
    pyarrow.csv.write_csv(table, file)
    postgres.execute(f"CREATE TABLE data ({', '.join(f'{x} float8' for x in table.column_names)})")
    with postgres.cursor().copy("COPY data FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(file.getvalue())
    postgres.execute("VACUUM ANALYZE data")
    return {"duckdb": database, "postgres": postgres}


def run_benchmarks(name_filter):
    """A database's time includes storing the results in a temporary table."""
    X = make_blobs(ROW_COUNT, FEATURE_COUNT, 4)
    print_header(f"{ROW_COUNT:,} × {FEATURE_COUNT}", "onnxruntime", "DuckDB", "PostgreSQL")
    with start_latentia() as server, Postgres() as backend, backend.connect() as postgres:
        connections = load_databases(X, postgres)
        for method, params in CASES.items():
            if name_filter not in method:
                continue
            model = fit_over_http(server, encode_npy(X[:2000]), method, **params)
            path = f"/models/{model['id']}/export"
            session = onnxruntime.InferenceSession(send_request(server.port, path, format="onnx"))
            durations = [time_call(session.run, None, {"X": X})]
            for dialect, connection in connections.items():
                query = send_request(server.port, path, format="sql", dialect=dialect).decode()
                statement = f"CREATE TEMP TABLE scored AS {query}"
                durations.append(time_call(connection.execute, statement))
                connection.execute("DROP TABLE scored")
            print_row(method, *durations)
