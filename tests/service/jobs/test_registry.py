"""The placement rules that the operation registry declares."""

import pytest

from service.messages import JSON, OperationRequest
from service.operations.registry import OPERATIONS, OperationSpec, Placement
from service.operations.runtime import Runtime, run_without_datasets
from service.settings import Settings


def test_inline_operation_cannot_write():
    with pytest.raises(ValueError, match="cannot write models"):
        OperationSpec(OPERATIONS["fit"].run, Placement.INLINE, writes="models")


@pytest.mark.parametrize("key", [b"dataset", rb"d\u0061taset"])
def test_prediction_worker_defers_only_dataset_requests(tmp_path, key):
    runtime, spec = Runtime.open(Settings(store=str(tmp_path))), OPERATIONS["predict"]
    body = b'{"method": "pca", "name": "dataset", "data": [[1, 2], [2, 1], [4, 4]]}'
    OPERATIONS["fit"].run(OperationRequest(body, JSON), runtime)

    with_dataset = OperationRequest(b'{"model_id": "dataset", "%b": "abc"}' % key, JSON)
    assert run_without_datasets(spec.run, with_dataset, runtime) is None

    with_rows = OperationRequest(b'{"model_id": "dataset", "data": [[1, 2]]}', JSON)
    assert run_without_datasets(spec.run, with_rows, runtime).status == 200
    assert spec.job.validate(with_rows, runtime) is False
