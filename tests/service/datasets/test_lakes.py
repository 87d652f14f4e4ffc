"""Which files, partitions and columns a source has: Delta tables, `follow`, `filters`, schemas."""

import gzip
import json
import shutil
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from schemas.errors import InvalidInputError
from service.datasets.source import FileSource
from tests.support.api import assert_error, assert_status, get_warning_codes
from tests.support.datasets import (
    download_rows,
    make_clustered_frame,
    register_source,
    score_dataset,
    try_register_source,
    try_score_dataset,
    wait_for_job,
    write_parquet_files,
)

SPARK = Path(__file__).parent / "spark"
EVENTS = pd.DataFrame({"id": range(12), "x": np.arange(12) / 2, "day": np.arange(12) // 4})


def read_source(api, source, **members):
    dataset = register_source(api, source, **members)
    rows = download_rows(api, dataset["id"])
    assert (dataset["n_rows"], dataset["columns"]) == (len(rows), list(rows))
    return rows


def write_file(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def rewrite_first_add_action(table, **members):
    log = table / "_delta_log" / f"{0:020d}.json"
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    next(action["add"] for action in actions if "add" in action).update(members)
    log.write_text("\n".join(map(json.dumps, actions)))


def test_delta_table_and_its_partitions_have_only_live_rows(lake_api, directory):
    write_deltalake(directory, EVENTS, partition_by=["day"])
    DeltaTable(directory).delete("id in (1, 5, 6)")
    live = EVENTS.query("id not in (1, 5, 6)").reset_index(drop=True)
    pd.testing.assert_frame_equal(read_source(lake_api, directory), live)
    assert read_source(lake_api, directory / "day=1").to_dict("list") == {
        "id": [4, 7],
        "x": [2, 3.5],
    }
    assert list(read_source(lake_api, directory, filters=[["day", "<", 1]]).id) == [0, 2, 3]
    [deleted] = set(map(str, directory.glob("day=1/*"))) - set(DeltaTable(directory).file_uris())
    assert_error(try_register_source(lake_api, deleted))


def test_delta_partition_values_and_types_come_from_the_log(lake_api, directory):
    timestamp = datetime(2024, 1, 1, 12, 30, tzinfo=UTC)
    columns = {"id": [0, 1, 2], "zip": ["01234", "a b/%é", None], "on": [date(2024, 1, 2)] * 3}
    table = pa.table(columns | {"at": [timestamp] * 3, "is_new": [True, False, True]})
    write_deltalake(directory, table, partition_by=table.column_names[1:])
    rows = read_source(lake_api, directory, filters=[["on", "=", "2024-01-02"]])
    pd.testing.assert_frame_equal(rows.sort_values("id", ignore_index=True), table.to_pandas())


def test_followed_delta_table_is_read_at_its_current_snapshot(lake_api, directory):
    write_deltalake(directory, EVENTS[:8])
    fixed, followed = (register_source(lake_api, directory, follow=flag) for flag in (False, True))
    write_deltalake(directory, EVENTS[8:].assign(y=1.0), mode="append", schema_mode="merge")
    assert "was added" in assert_error(lake_api.get(f"/datasets/{fixed['id']}/data"))
    rows = download_rows(lake_api, followed["id"]).sort_values("id")
    assert rows.y.fillna(0).tolist() == [0] * 8 + [1] * 4


def test_delta_deletion_vectors_and_column_mapping_are_refused_by_name(lake_api, directory):
    mapped, masked = directory / "mapped", directory / "masked"
    write_deltalake(mapped, EVENTS, configuration={"delta.columnMapping.mode": "name"})
    assert "column mapping" in assert_error(try_register_source(lake_api, mapped))
    write_deltalake(masked, EVENTS, configuration={"delta.enableDeletionVectors": "true"})
    dataset = register_source(lake_api, masked)
    assert dataset["n_rows"] == len(EVENTS)
    # deltalake writes no deletion vectors, so add a descriptor to its log.
    vector = {"storageType": "u", "pathOrInlineDv": "^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    rewrite_first_add_action(masked, deletionVector=vector | {"sizeInBytes": 36, "cardinality": 2})
    assert "deletion vectors" in assert_error(lake_api.get(f"/datasets/{dataset['id']}/data"))


def test_paths_in_a_delta_log_must_be_under_a_data_root(lake_api, directory, tmp_path):
    write_deltalake(table := directory / "table", EVENTS)
    [file] = table.glob("*.parquet")
    outside, inside = (Path(shutil.copy(file, target)) for target in (tmp_path, directory))
    (table / "link.parquet").symlink_to(outside)
    for path in [outside.as_uri(), f"../../../{tmp_path.name}/{file.name}", "link.parquet"]:
        rewrite_first_add_action(table, path=path)
        assert_error(try_register_source(lake_api, table), 403)
    (table / "link.parquet").unlink()
    rewrite_first_add_action(table, path=inside.as_uri())
    assert register_source(lake_api, table)["n_rows"] == len(EVENTS)
    inside.unlink()
    assert "does not exist" in assert_error(try_register_source(lake_api, table))
    (table / "_delta_log").symlink_to(shutil.move(table / "_delta_log", tmp_path))
    assert_error(try_register_source(lake_api, table), 403)


def test_delta_table_without_the_extra_names_it(tmp_path, monkeypatch):
    write_deltalake(tmp_path, EVENTS)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InvalidInputError, match=r"latentia\[delta\]"):
        FileSource.open(str(tmp_path))


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_spark_metadata/0", "Spark stream"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_delta_log/00000000000000000000.json", "Delta"),
    ],
)
def test_unreadable_table_is_refused_from_inside_and_above(lake_api, directory, marker, name):
    table = shutil.copytree(SPARK / "stream", directory / "above/table")
    if name != "Spark stream":
        shutil.rmtree(table / "_spark_metadata")
        (table / marker).parent.mkdir()
        (table / marker).write_text("{}")
    (links := directory / "links").mkdir()
    (links / "day=1").symlink_to(table / "day=1")
    for source in [table.parent, table, table / "day=1", *table.glob("day=1/*.parquet"), links]:
        assert name in assert_error(try_register_source(lake_api, source))


def test_unfinished_scoring_output_is_refused(lake_api, directory):
    write_file(file := directory / "out/part-0.parquet", x=[1.0])
    (file.parent / "_latentia.claim").touch()
    for source in [directory, file.parent, file]:
        assert "unfinished" in assert_error(try_register_source(lake_api, source))
    (file.parent / "_SUCCESS").touch()
    assert register_source(lake_api, file)["n_rows"] == 1


def test_column_that_spark_added_later_is_missing_in_earlier_files(lake_api, directory):
    source = shutil.copytree(SPARK / "parquet", directory / "table")
    rows = read_source(lake_api, source).sort_values("id")
    assert list(rows) == ["id", "x", "time", "y", "day"]
    assert rows.y.fillna(-1).tolist() == [-1] * 8 + [80, 90, 100, 110]
    assert rows.day.fillna(-1).tolist() == [1] * 4 + [2] * 4 + [3] * 3 + [-1]
    assert list(read_source(lake_api, source, filters=[["y", ">", 90]]).id) == [10, 11]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_followed_directory_gains_a_day_and_a_column(lake_api, directory, extension):
    def write_day(day, frame):
        getattr(frame, f"to_{extension}")(directory / f"day-{day}.{extension}", index=False)

    frame = make_clustered_frame(60)[["a", "b", "c"]]
    write_day(9, frame[:40])
    dataset = register_source(lake_api, directory, follow=True)
    write_day(10, frame[40:].assign(d=1.5))
    rows = download_rows(lake_api, dataset["id"])
    pd.testing.assert_frame_equal(rows, frame.assign(d=[np.nan] * 40 + [1.5] * 20))
    body = {"method": "pca", "dataset": dataset["id"], "features": list(frame)}
    model = assert_status(lake_api.post("/fit", json=body), 201)
    assert (model["n_samples"], model["dataset_id"]) == (60, dataset["id"])
    assert assert_status(lake_api.get(f"/models/{model['id']}"))["dataset_id"] == dataset["id"]


def test_filter_on_a_partition_reads_no_other_partition(lake_api, directory):
    EVENTS.to_parquet(directory, partition_cols=["day"])
    next(directory.glob("day=0/*")).write_bytes(b"damaged")
    dataset = register_source(lake_api, directory, filters=[["day", "in", [1, 2]], ["x", "<", 5]])
    write_file(directory / "day=3/part-0.parquet", id=[12])
    assert list(download_rows(lake_api, dataset["id"]).id) == list(range(4, 10))


@pytest.mark.parametrize(
    "condition",
    [
        ("x", ">=", 2),
        ("id", "<", 2.5),
        ("big", "=", 2**60 + 1),
        ("name", "!=", "a"),
        ("name", "not in", ["a"]),
        ("id", "in", [1, 11]),
        ("flag", "==", True),
        ("date", ">", "2024-01-09"),
    ],
    ids=str,
)
def test_filters_select_the_same_rows_as_pyarrow(lake_api, directory, condition):
    frame = EVENTS.assign(
        name=pd.Categorical(["a", "b", None] * 4),
        big=EVENTS.id + 2**60,
        flag=EVENTS.id % 2 == 0,
        date=[f"2024-01-{day:02d}" for day in range(1, 13)],
    )
    expected = pa.table(frame).filter(pq.filters_to_expression([condition]))["id"].to_pylist()
    frame.to_csv(directory / "a.csv", index=False)
    frame.assign(date=pd.to_datetime(frame.date, utc=True)).to_parquet(directory / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        assert list(read_source(lake_api, directory / name, filters=[condition]).id) == expected


def test_filter_values_are_converted_to_the_column_type(lake_api, directory):
    times = [datetime(2024, 1, 1, hour) for hour in (1, 3)]
    write_file(directory / "a.parquet", hash=pa.array([1, 2**63 + 1], pa.uint64()), time=times)
    for condition in [["hash", ">", 1], ["time", ">", "2024-01-01T04:00+02:00"]]:
        assert list(read_source(lake_api, directory, filters=[condition]).time) == times[1:]


def test_invalid_filters_are_rejected(lake_api, directory):
    EVENTS.assign(name="a").to_parquet(directory, partition_cols=["day"])
    for condition, cause in [
        (["nme", "=", "a"], "Did you mean 'name'"),
        (["x", "~", 1], "filters"),
        (["x", "in", 1], "list of values"),
        (["x", "=", [1]], "list of values"),
        (["x", "=", None], "filters"),
        (["x", ">", "high"], "cannot be compared"),
        (["x", "in", [1, "a"]], "cannot be compared"),
        (["name", "in", [1]], "cannot be compared"),
        (["day", "=", "first"], "cannot be compared"),
        (["day", "=", 9], "No row"),
        (["x", "<", 0], "No row"),
    ]:
        assert cause in assert_error(try_register_source(lake_api, directory, filters=[condition]))
    assert "'source'" in assert_error(lake_api.post("/datasets?follow=true", json={"data": [[1]]}))


def test_large_filtered_source_is_fitted_and_scored_in_blocks(lake_api, directory):
    frame = write_parquet_files(directory)
    selected, features = frame.query("a < 5 and b > -1"), ["b", "c"]
    dataset = register_source(lake_api, directory, filters=[["a", "<", 5], ["b", ">", -1]])
    body = {"method": "pca", "dataset": dataset["id"], "features": features}
    model = assert_status(lake_api.post("/fit", json=body), 201)
    eigenvalues = np.linalg.eigvalsh(selected[features].corr())[::-1]
    assert model["n_samples"] == len(selected)
    assert model["summary"]["explained_variance_ratio"][0] == pytest.approx(eigenvalues[0] / 2)
    scores = download_rows(lake_api, score_dataset(lake_api, model, dataset, keep=["a"]))
    assert scores.a.tolist() == selected.a.tolist()

    frame.loc[5999, ["a", "b", "c"]] = [0, 1, np.inf]
    write_parquet_files(directory, frame)
    dataset = register_source(lake_api, directory, filters=dataset["filters"])
    job = wait_for_job(lake_api, try_score_dataset(lake_api, model, dataset).json())
    assert "ow 500" in job["error"]["detail"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["", "1"], [None, 1]),
        (["01", "10"], [1, 10]),
        (["01234", "1234"], ["01234", "1234"]),
        (["01234", "99999"], ["01234", "99999"]),
        (["-0", "0"], ["-0", "0"]),
        (["1", "٢"], ["1", "٢"]),
    ],
)
def test_partition_key_is_an_integer_unless_that_loses_digits(tmp_path, values, expected):
    for value in values:
        write_file(tmp_path / f"k={value}/part-0.parquet", x=[1.0])
    frames = FileSource.open(str(tmp_path)).iter_arrow_tables()
    assert sorted(pa.concat_tables(frames)["k"].to_pylist(), key=expected.index) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([2**60 + 1], [7.0, np.nan], [2**60 + 1, 7, None]),
        ([2**60 + 1], [0.5], [2.0**60, 0.5]),
        ([1], [7.0], [1.0, 7.0]),
        ([[2**60 + 1]], [[0.5]], [[2.0**60], [0.5]]),
        ([2**60 + 1], [Decimal("0.5")], [Decimal(2**60 + 1), Decimal("0.5")]),
        (pa.array([2**64 - 1], pa.uint64()), [7], [2**64 - 1, 7]),
        (pa.array(["a"]).dictionary_encode(), ["b"], ["a", "b"]),
        (
            [datetime(9999, 1, 1)],
            pa.array([0], pa.timestamp("ns")),
            [datetime(9999, 1, 1), datetime(1970, 1, 1)],
        ),
    ],
)
def test_column_with_different_types_keeps_its_values(tmp_path, first, second, expected):
    write_file(tmp_path / "1.parquet", id=first)
    write_file(tmp_path / "2.parquet", id=second)
    values = pa.concat_tables(FileSource.open(str(tmp_path)).iter_arrow_tables())["id"].to_pylist()
    assert (values, type(values[0])) == (expected, type(expected[0]))


def test_upper_case_gzip_extension(lake_api, directory):
    for name in ("A.CSV.GZ", "B.Csv.Gz"):
        (directory / name).write_bytes(gzip.compress(EVENTS.to_csv(index=False).encode()))
    assert len(read_source(lake_api, directory)) == 2 * len(EVENTS)
    assert len(read_source(lake_api, directory / "A.CSV.GZ")) == len(EVENTS)


@pytest.mark.parametrize(
    ("subsets", "expected"),
    [
        (["b c", "z b", "c a"], ["z", "b", "c", "a"]),
        (["z a", "z b a"], ["z", "b", "a"]),
        (["z a", "b a"], None),
        (["z a", "a z"], None),
    ],
)
def test_ordered_levels_are_merged_if_one_order_fits(lake_api, directory, subsets, expected):
    for index, levels in enumerate(map(str.split, subsets)):
        grade = pd.Categorical(levels[::-1], levels, ordered=True)
        pd.DataFrame({"grade": grade}).to_parquet(directory / f"{index}.parquet")
    dataset = register_source(lake_api, directory)
    assert get_warning_codes(dataset) == ([] if expected else ["levels_unordered"])
    assert FileSource.open(str(directory)).read_table().get_metadata(0).levels == expected
    values = [level for subset in subsets for level in subset.split()[::-1]]
    assert download_rows(lake_api, dataset["id"]).grade.tolist() == values


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (pa.array([0.1, 0.2, 0.3, None], pa.float32()), 0.2),
        ([0.1, 0.2, 0.3, np.nan], 0.2),
        ([time(1), time(2), time(3), None], "02:00:00"),
        (pd.Categorical.from_codes([0, 1, 2, -1], ["low", "mid", "high"], ordered=True), "mid"),
    ],
)
def test_filters_compare_values_in_the_order_of_their_type(lake_api, directory, cells, value):
    write_file(directory / "a.parquet", id=range(4), x=pa.array(cells))
    write_file(directory / "b.parquet", id=[4])
    expected = {"=": [1], "!=": [0, 2], "<=": [0, 1], ">": [2], "not in": [0, 2, 3, 4]}
    for operator, ids in expected.items():
        condition = ["x", operator, [value] if operator == "not in" else value]
        assert list(read_source(lake_api, directory, filters=[condition]).id) == ids
    assert "'x'" in assert_error(
        try_register_source(lake_api, directory, filters=[["x", "<", "?"]])
    )


def test_partition_filter_is_independent_of_the_inferred_key_type(lake_api, directory):
    write_file(directory / "zip=1234/a.parquet", id=[0])
    write_file(directory / "zip=99999/a.parquet", id=[1])
    by_number, by_text = (
        register_source(lake_api, directory, follow=True, filters=[condition])["id"]
        for condition in (["zip", ">", 2000], ["zip", "in", ["01234", "99999"]])
    )
    assert list(download_rows(lake_api, by_text).id) == [1]
    write_file(directory / "zip=01234/a.parquet", id=[2])
    assert list(download_rows(lake_api, by_number).id) == [1]
    assert list(download_rows(lake_api, by_text).zip) == ["01234", "99999"]


def test_filters_compare_iso_text_in_csv_cells_and_partitions_as_times(lake_api, directory):
    times = ["2024-01-02", "2024-01-02 13:00:00.123456789", "2024-01-02T13:00:00+02:00"]
    for index, text in enumerate(times):
        write_file(directory / f"parquet/at={text}/a.parquet", id=[index])
    pd.DataFrame({"id": range(4), "at": [*times, "n/a"]}).to_csv(directory / "a.csv", index=False)
    for source in ("parquet", "a.csv"):
        for operator, value, ids in [(">", "2024-01-02T12:00", [1]), ("=", "2024-01-02T00", [0])]:
            rows = read_source(lake_api, directory / source, filters=[["at", operator, value]])
            assert list(rows.id) == ids
