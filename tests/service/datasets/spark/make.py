"""Writes the tables in this directory with Spark. Needs Java and pyspark, which the tests do not.

python tests/service/datasets/spark/make.py
"""

import os
import shutil
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

OUTPUT_DIRECTORY = Path(__file__).parent
ITEMS = ['5" disk', "C:\\temp", 'a "b", c', "ends with \\", "plain", 'both \\" here']


def write_tables(spark):
    rows = [(index, item, index + 0.5) for index, item in enumerate(ITEMS)]
    items = spark.createDataFrame(rows, "id int, item string, price double")
    items.write.csv(str(OUTPUT_DIRECTORY / "csv"), header=True)

    # Day 3 adds the column `y`, and has a null partition value.
    columns = ["id", "id / 2 as x", "timestamp'2024-01-01 00:00:00' as time"]
    first = spark.range(8, numPartitions=1).selectExpr(*columns, "1 + id div 4 as day")
    second = spark.range(8, 12, numPartitions=1).selectExpr(
        *columns, "id * 10 as y", "if(id < 11, 3, null) as day"
    )
    for frame in (first, second):
        frame.write.parquet(str(OUTPUT_DIRECTORY / "parquet"), mode="append", partitionBy="day")

    with tempfile.TemporaryDirectory() as directory:
        first.write.parquet(f"{directory}/input")
        stream = spark.readStream.schema(first.schema).parquet(f"{directory}/input")
        writer = stream.writeStream.option("checkpointLocation", f"{directory}/checkpoint")
        writer.partitionBy("day").trigger(availableNow=True).start(
            str(OUTPUT_DIRECTORY / "stream")
        ).awaitTermination()


if __name__ == "__main__":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    for name in ("csv", "parquet", "stream"):
        shutil.rmtree(OUTPUT_DIRECTORY / name, ignore_errors=True)
    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.session.timeZone", "UTC")
        .getOrCreate()
    )
    write_tables(session)
    session.stop()
    # The stream's log has absolute paths, which would be wrong on any other machine.
    log = OUTPUT_DIRECTORY / "stream/_spark_metadata/0"
    log.write_text(log.read_text().replace(str(OUTPUT_DIRECTORY.resolve()), "/lake"))
    log.with_name(".0.crc").unlink(missing_ok=True)
