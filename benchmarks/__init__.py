"""Benchmark Latentia against peer libraries and servers: `python -m benchmarks [group ...]`."""
