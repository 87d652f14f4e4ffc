import argparse
import os
import platform
from importlib import import_module

from benchmarks import peers

GROUPS = [
    "serving",
    "plain",
    "latency",
    "fits",
    "neighbors",
    "search",
    "embeddings",
    "sparse",
    "text",
    "mixtures",
    "latent_class",
    "groups",
    "topics",
    "refits",
    "cfa",
    "images",
    "scale",
    "width",
    "drift",
    "export",
    "lake",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; default: all")
parser.add_argument("--only", default="", help="run the cases whose name contains this text")
parser.add_argument("--install", action="store_true", help="first install the Python peers")
parser.add_argument("--rows", type=int, default=10_000_000, help="row count of the lake benchmark")
arguments = parser.parse_args()
if unknown_groups := set(arguments.groups) - set(GROUPS):
    parser.error(f"unknown group: {', '.join(unknown_groups)}")

if arguments.install:
    peers.install_peers()
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for group in arguments.groups or GROUPS:
    print(f"\n### {group}\n")
    extra_arguments = [arguments.rows] if group == "lake" else []
    import_module(f"benchmarks.{group}").run_benchmarks(arguments.only, *extra_arguments)
