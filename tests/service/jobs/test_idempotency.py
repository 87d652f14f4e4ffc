import pytest

from service.jobs.idempotency import CHUNK_BYTES, compute_fingerprint
from service.messages import OperationRequest


def build_form_request(boundary, content):
    body = f"--{boundary}\r\n\r\n{content}\r\n--{boundary}--\r\n".encode()
    return OperationRequest(body, f"multipart/form-data; boundary={boundary}")


@pytest.mark.parametrize("size", [1, *range(CHUNK_BYTES - 50, CHUNK_BYTES, 7)])
def test_fingerprint_ignores_multipart_boundary_at_any_offset(size):
    content = "1" * size
    first = compute_fingerprint(build_form_request("short", content))
    assert first == compute_fingerprint(build_form_request("a-much-longer-one", content))
    assert first != compute_fingerprint(build_form_request("short", content[:-1] + "2"))
