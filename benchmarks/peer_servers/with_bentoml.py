import bentoml
import numpy as np
from pipeline import pipeline


@bentoml.service(metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Transformer:
    @bentoml.api
    def transform(self, data: np.ndarray) -> np.ndarray:
        return pipeline.transform(data)
