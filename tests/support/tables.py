"""Parse tables with the service's codecs, without a server."""

import numpy as np
import orjson

from methods.preprocessing.training_table import TrainingTable
from schemas.limits import Limits
from schemas.requests import TrainingOptions
from service.codecs.content import Content, Upload
from service.codecs.envelope import parse_request
from service.codecs.tables import read_table
from service.messages import JSON, OperationRequest


def read_file(data, name="table.csv", limits=None, **options):
    """Parse `data` (bytes or text) as an uploaded file called `name`."""
    upload = Upload(data.encode() if isinstance(data, str) else data, "", name)
    return read_table(Content([upload]), TrainingOptions(**options), limits or Limits())


def read_json(body, limits=None):
    """Parse the table in a JSON request body, given as bytes or as a dict."""
    request = OperationRequest(body if isinstance(body, bytes) else orjson.dumps(body), JSON)
    options, content = parse_request(request, TrainingOptions, limits or Limits())
    return read_table(content, options, limits or Limits())


def select_features(table, **options):
    return TrainingTable.from_table(table, TrainingOptions(**options), Limits())


def read_training_set(data, name="table.csv", **options):
    return select_features(read_file(data, name, **options), **options)


def assert_matrix_equal(matrix, expected):
    np.testing.assert_array_equal(matrix, np.array(expected, float), strict=True)
