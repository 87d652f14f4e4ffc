"""The registry of estimator classes, by method name."""

from collections.abc import Mapping
from typing import Any

from methods.bayesian_mixture import BayesianMixture
from methods.cfa import CFA
from methods.dbscan import DBSCAN
from methods.factor_analysis import FactorAnalysis
from methods.framework.estimator import Estimator
from methods.gaussian_mixture import GaussianMixture
from methods.hdbscan import HDBSCAN
from methods.hierarchical import HierarchicalClustering
from methods.kernel_pca import KernelPCA
from methods.kmeans import KMeans
from methods.latent_class import LatentClass
from methods.mds import MDS
from methods.neighbors import Neighbors
from methods.pca import PCA
from methods.tsne import TSNE
from methods.umap import UMAP
from schemas.errors import InvalidInputError, quote_text, suggest_name
from schemas.validation import validate_members

_ESTIMATORS: list[type[Estimator[Any]]] = [
    PCA,
    KernelPCA,
    MDS,
    FactorAnalysis,
    CFA,
    TSNE,
    UMAP,
    KMeans,
    GaussianMixture,
    BayesianMixture,
    LatentClass,
    HierarchicalClustering,
    DBSCAN,
    HDBSCAN,
    Neighbors,
]
METHODS = {method.name: method for method in _ESTIMATORS}


def find_method(name: str) -> type[Estimator[Any]]:
    if name not in METHODS:
        raise InvalidInputError(
            f"There is no method {quote_text(name)}. {suggest_name(name, METHODS)}"
        )
    return METHODS[name]


def build_estimator(name: str, params: Mapping[str, Any], path: str = "params") -> Estimator[Any]:
    """Return an unfitted estimator. Errors in `params` are reported under the member `path`."""
    method = find_method(name)
    return method.from_params(validate_members(method.Params, params, path=path))
