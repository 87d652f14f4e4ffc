import numpy as np
from fastapi import FastAPI
from pipeline import pipeline
from pydantic import BaseModel

app = FastAPI()


class Rows(BaseModel):
    data: list[list[float]]


@app.post("/transform")
async def transform(rows: Rows) -> Rows:
    return Rows(data=pipeline.transform(np.asarray(rows.data)).tolist())
