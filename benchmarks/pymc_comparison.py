"""Fit the same Bayesian mixture to the penguins with Latentia and with PyMC's NUTS.

Needs a running service, and a separate environment with pymc and httpx:

    python benchmarks/pymc_comparison.py --url http://127.0.0.1:8000
"""

import argparse
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

PENGUINS_PATH = Path(__file__).parents[1] / "examples" / "penguins.csv"
FEATURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
N_CLUSTERS = 3


def fit_latentia(url, X, draws, chains):
    """Return the model document with the training rows' probabilities, and delete the model."""
    request = {
        "method": "bayesian_mixture",
        "data": X.tolist(),
        "params": {"n_clusters": N_CLUSTERS, "draws": draws, "chains": chains},
        "preprocess": {"scale": "none"},
        "return_output": True,
    }
    with httpx.Client(base_url=url, timeout=600) as client:
        document = client.post("/fit", json=request).raise_for_status().json()
        client.delete(f"/models/{document['id']}").raise_for_status()
    return document


def build_pymc_model(X, document):
    """Build Latentia's model and prior, with the cluster assignments marginalized out.

    NUTS cannot sample a Wishart matrix, so each precision is R R', where R is the Cholesky factor
    of the prior scale times the Bartlett factor. Chains start at Latentia's centres and
    covariances, so that the cluster labels correspond.
    """
    summary, d = document["summary"], X.shape[1]
    prior = summary["prior"]
    degrees_of_freedom, mean_precision = prior["degrees_of_freedom"], prior["mean_precision"]
    scale_root = np.linalg.cholesky(
        np.linalg.inv(prior["covariance"]) / (degrees_of_freedom - d - 1)
    )
    initial_factors = np.linalg.solve(
        scale_root, np.linalg.cholesky(np.linalg.inv(summary["covariances"]))
    )
    diagonal_indices, lower_indices = np.diag_indices(d), np.tril_indices(d, -1)
    concentration = np.full(N_CLUSTERS, document["params"]["weight_concentration_prior"])

    with pm.Model() as model:
        weights = pm.Dirichlet("weights", concentration, initval=np.array(summary["weights"]))
        means = pm.Flat("means", shape=(N_CLUSTERS, d), initval=np.array(summary["centers"]))
        squares = pm.ChiSquared(
            "squares",
            degrees_of_freedom - np.arange(d),
            shape=(N_CLUSTERS, d),
            initval=initial_factors[:, *diagonal_indices] ** 2,
        )
        normals = pm.Normal(
            "normals",
            shape=(N_CLUSTERS, len(lower_indices[0])),
            initval=initial_factors[:, *lower_indices],
        )
        logits = []
        for k in range(N_CLUSTERS):
            bartlett_factor = pt.set_subtensor(
                pt.diag(pt.sqrt(squares[k]))[lower_indices], normals[k]
            )
            precision_root, log_det_root = (
                pt.dot(scale_root, bartlett_factor),
                pt.log(squares[k]).sum() / 2,
            )
            offset = pt.dot(means[k] - np.array(prior["mean"]), precision_root)
            pm.Potential(f"mean_prior_{k}", log_det_root - mean_precision * (offset**2).sum() / 2)
            distances = (pt.dot(X - means[k], precision_root) ** 2).sum(axis=1)
            logits.append(pt.log(weights[k]) + log_det_root - distances / 2)
        stacked = pt.stack(logits, axis=1)
        pm.Potential("likelihood", pt.logsumexp(stacked, axis=1).sum())
        pm.Deterministic("probabilities", pt.special.softmax(stacked, axis=1))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--draws", type=int, default=2000, help="per chain")
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--cores", type=int, default=2, help="for PyMC")
    options = parser.parse_args()
    X = pd.read_csv(PENGUINS_PATH)[FEATURES].dropna().to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)

    start_time = time.perf_counter()
    document = fit_latentia(options.url, X, options.draws, options.chains)
    latentia_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    with build_pymc_model(X, document):
        trace = pm.sample(
            options.draws,
            tune=max(100, options.draws // 4),
            chains=options.chains,
            cores=options.cores,
            init="adapt_diag",
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    pymc_seconds, sampling_seconds = (
        time.perf_counter() - start_time,
        trace.posterior.attrs["sampling_time"],
    )

    expected = trace.posterior["probabilities"].mean(["chain", "draw"]).to_numpy()
    divergences = int(trace.sample_stats.diverging.sum())
    differences = np.abs(np.array(document["output"]["probabilities"]) - expected)
    print(f"{options.chains} chains of {options.draws} draws, PyMC {pm.__version__}")
    print(
        f"probabilities: largest difference {differences.max():.4f}, mean {differences.mean():.5f}"
    )
    print(f"Latentia {latentia_seconds:.2f} s through HTTP")
    print(
        f"PyMC {pymc_seconds:.1f} s ({pymc_seconds / latentia_seconds:.0f}x), "
        f"with {divergences} divergences"
    )
    print(
        f"PyMC without compiling {sampling_seconds:.1f} s "
        f"({sampling_seconds / latentia_seconds:.0f}x)"
    )


if __name__ == "__main__":
    main()
