"""Call a Latentia service with lists, arrays, frames or files.

client = Client()
model = client.fit(frame, "kmeans", n_clusters=3)
labels = client.predict(model, frame).labels
"""

from latentia_client._clients import AsyncClient, Client
from latentia_client._types import Dataset, LatentiaError, LatentiaWarning, Model, Prediction

__all__ = [
    "AsyncClient",
    "Client",
    "Dataset",
    "LatentiaError",
    "LatentiaWarning",
    "Model",
    "Prediction",
]
