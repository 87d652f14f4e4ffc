"""Upgrades a dataset's manifest from an earlier format, on load.

This is the only module that knows the earlier formats of a manifest. The upgraded manifest yields
the same rows. The stored file is not modified.
"""

import json
from typing import Any

MANIFEST_FORMAT = 3


def migrate_manifest(data: bytes) -> bytes:
    """Return the JSON `data` in the current format."""
    manifest = json.loads(data)
    if "format" in manifest:
        return data
    _upgrade_format_2(manifest)
    return json.dumps(manifest).encode()


def _upgrade_format_2(manifest: dict[str, Any]) -> None:
    """Format 2 (release 0.2.0) is the first with datasets, and has no `format` key."""
    # It decoded text that is not Unicode as Windows-1252, without an `encoding` option.
    manifest["fallback_encoding"] = "cp1252"
    manifest["source"] = source = manifest.pop("survey")
    if source is None:
        return
    source["arrow_schema"] = source.pop("columns")
    # All CSV files shared one dialect, and each row below the header was data, even totals.
    if dialect := source.pop("dialect"):
        delimiter, decimal, encoding, skip_rows, has_header = dialect
        layout = {
            "delimiter": delimiter,
            "decimal": decimal,
            "encoding": encoding,
            "skip_lines": skip_rows,
            "header_rows": int(has_header),
            "footer_bytes": 0,
        }
        for part in source["parts"]:
            part.append(layout | {"row_count": part[1]})
