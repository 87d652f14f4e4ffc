"""Install peers whose requirements conflict with Latentia's, each in a separate venv."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PEERS_DIRECTORY = Path(os.environ.get("PEERS_FOLDER", Path(__file__).parents[1] / ".peers"))
REQUIREMENTS = {
    "mlserver": ["mlserver", "mlserver-sklearn", "httptools"],
    "kserve": ["kserve", "scikit-learn"],
    "bentoml": ["bentoml", "scikit-learn"],
    "faiss": ["faiss-cpu", "superkmeans"],
    "fast_hdbscan": ["fast_hdbscan[nndescent]"],
    "umap": ["umap-learn>=0.6.1", "rinnd"],
    "stepmix": ["stepmix"],
    "fastcluster": ["fastcluster"],
    "spark": ["pyspark", "numpy"],  # Needs Java.
    "dask": ["dask-ml", "pyarrow"],
    # factor_analyzer's `fit` fails on later scikit-learn versions.
    "factor_analyzer": ["factor_analyzer", "scikit-learn==1.7.*"],
}


def install_peers():
    pip = ["uv", "pip"] if shutil.which("uv") else [sys.executable, "-m", "pip"]
    for name, requirements in REQUIREMENTS.items():
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", PEERS_DIRECTORY / name], check=True
        )
        target = ["--python", PEERS_DIRECTORY / name / "bin" / "python"]
        pip_arguments = ["install", *target] if pip[0] == "uv" else [*target, "install"]
        subprocess.run([*pip, *pip_arguments, "--quiet", *requirements], check=True)


def find_python(name):
    """Return the path of the peer's interpreter, or None if the peer is not installed."""
    python = PEERS_DIRECTORY / name / "bin" / "python"
    if not python.exists():
        print(f"({name} is not installed: pass --install)", file=sys.stderr)
        return None
    return python
