import kserve
import numpy as np
import uvicorn
from pipeline import pipeline


class LoopbackConfig(uvicorn.Config):
    """Bind to loopback: KServe has no host setting and would bind to all interfaces."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options | {"host": "127.0.0.1", "access_log": False})


class Transformer(kserve.Model):
    async def predict(self, payload, headers=None):
        return {"predictions": pipeline.transform(np.asarray(payload["instances"])).tolist()}


uvicorn.Config = LoopbackConfig
model = Transformer("pca")
model.ready = True
kserve.ModelServer(enable_grpc=False, enable_latency_logging=False).start([model])
