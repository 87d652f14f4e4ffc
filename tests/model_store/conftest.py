import pytest


@pytest.fixture(params=["directory", "s3"])
def location(request, tmp_path, monkeypatch):
    """The location of an empty store of each backend, accessible to this process and its
    children."""
    if request.param == "directory":
        return str(tmp_path / "store")
    s3 = request.getfixturevalue("s3")
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return s3.create_store()
