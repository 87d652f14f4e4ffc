"""Benchmark /quantize-image against pngquant and libvips: PNG in, PNG out, no dithering.

The images are scikit-learn's two sample photos, and those in the directory `IMAGES_FOLDER`.
"""

import io
import os
import shutil
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import (
    format_duration,
    print_header,
    print_row,
    send_request,
    start_latentia,
    time_interleaved,
)


def iter_images():
    """Yield `(name, pixels, png)`. Images are RGB PNGs with no profile, as pngquant requires."""
    paths = {Path(name).name: Path(name) for name in load_sample_images().filenames}
    if directory := os.environ.get("IMAGES_FOLDER"):
        paths |= {path.name: path for path in Path(directory).glob("*.[jp][pn]g")}
    for name, path in sorted(paths.items()):
        pixels, buffer = np.asarray(Image.open(path).convert("RGB")), io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG")
        yield name, pixels, buffer.getvalue()


def run_pngquant(png, n_colors):
    command = ["pngquant", "--nofs", str(n_colors), "-"]
    return subprocess.run(command, input=png, capture_output=True, check=True).stdout


def run_libvips(png, n_colors):
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "in.png"), Path(directory, "out.png")
        source.write_bytes(png)
        options = ["--palette", f"--bitdepth={int(np.log2(n_colors))}", "--dither=0", "--effort=7"]
        subprocess.run(["vips", "pngsave", source, target, *options], check=True)
        return target.read_bytes()


def compute_psnr(png, pixels):
    error = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), np.float32) - pixels
    return 10 * np.log10(255**2 / max(np.square(error).mean(dtype=float), 1e-6))


def run_benchmarks(name_filter):
    candidates = {"pngquant": run_pngquant, "vips": run_libvips}
    peers = {name: peer for name, peer in candidates.items() if shutil.which(name)}
    peer_columns = [
        f"{metric} {name}" for name in peers for metric in ("Speed to", "PSNR over", "Size to")
    ]
    print_header("Image", "Colours", "Latentia", *peer_columns)
    with start_latentia() as server:
        # libvips takes a bit depth, so these are the colour counts that all three support.
        for n_colors in (16, 256):
            metrics = []
            for name, pixels, png in (image for image in iter_images() if name_filter in image[0]):
                path = "/quantize-image"
                workload = partial(
                    send_request, server.port, path, png, "image/png", n_colors=n_colors
                )
                peer_workloads = {
                    name: partial(peer, png, n_colors) for name, peer in peers.items()
                }
                seconds, outputs = time_interleaved({"latentia": workload, **peer_workloads})
                metrics.append(
                    [_compare_with_peer(peer, seconds, outputs, pixels) for peer in peers]
                )
                label = f"{name}, {pixels.size / 3e6:.1f} MP"
                print_row(
                    label,
                    n_colors,
                    format_duration(seconds["latentia"]),
                    *_format_metrics(metrics[-1]),
                )
            means = [_average_metrics(peer_metrics) for peer_metrics in zip(*metrics, strict=True)]
            print_row("**Mean**", n_colors, "", *_format_metrics(means))


def _compare_with_peer(peer, seconds, outputs, pixels):
    psnr_gain = compute_psnr(outputs["latentia"], pixels) - compute_psnr(outputs[peer], pixels)
    return (
        seconds[peer] / seconds["latentia"],
        psnr_gain,
        len(outputs["latentia"]) / len(outputs[peer]),
    )


def _average_metrics(metrics):
    speedups, psnr_gains, size_ratios = zip(*metrics, strict=True)
    return (
        statistics.geometric_mean(speedups),
        np.mean(psnr_gains),
        statistics.geometric_mean(size_ratios),
    )


def _format_metrics(metrics_by_peer):
    for speedup, psnr_gain, size_ratio in metrics_by_peer:
        yield from (f"{speedup:.1f}×", f"{psnr_gain:+.2f} dB", f"{size_ratio:.2f}")
