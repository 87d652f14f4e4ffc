"""The service that a scikit-learn user would write: no fsync, no diagnostics, no outlier scores."""

import os
import uuid
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, KernelPCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ESTIMATORS = {
    "kmeans": partial(KMeans, n_init=10),
    "pca": PCA,
    "kernel_pca": partial(KernelPCA, kernel="rbf"),
}
MODEL_DIRECTORY = Path(os.environ["MODEL_DIRECTORY"])
app = FastAPI()


class Records(BaseModel):
    data: list[dict[str, Any]]

    def to_array(self, features):
        return np.array([[record[name] for name in features] for record in self.data], float)


class FitRequest(Records):
    method: str
    params: dict[str, Any] = {}


@lru_cache
def load_model(model_id):
    return joblib.load(MODEL_DIRECTORY / f"{model_id}.joblib")


@app.post("/fit", status_code=201)
def fit(request: FitRequest) -> dict[str, str]:
    features, model_id = list(request.data[0]), uuid.uuid4().hex
    pipeline = make_pipeline(StandardScaler(), ESTIMATORS[request.method](**request.params))
    pipeline.fit(request.to_array(features))
    joblib.dump((features, pipeline), MODEL_DIRECTORY / f"{model_id}.joblib")
    return {"id": model_id}


class PredictRequest(Records):
    model_id: uuid.UUID


@app.post("/predict")
async def predict(request: PredictRequest) -> dict[str, list[Any]]:
    features, pipeline = load_model(request.model_id.hex)
    labels = pipeline.predict(request.to_array(features)).tolist()
    return {"id": [record["id"] for record in request.data], "labels": labels}
