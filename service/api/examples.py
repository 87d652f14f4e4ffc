"""Examples for the OpenAPI document. They succeed unmodified when run in order."""

MODEL_NAME = "flowers"
_COLUMNS = ["sepal_length", "sepal_width", "petal_length"]
_FLOWERS = [
    [5.1, 3.5, 1.4],
    [4.9, 3.0, 1.4],
    [4.7, 3.2, 1.3],
    [7.0, 3.2, 4.7],
    [6.4, 3.2, 4.5],
    [6.9, 3.1, 4.9],
    [6.3, 3.3, 6.0],
    [5.8, 2.7, 5.1],
]
TABLE = {"columns": _COLUMNS, "data": _FLOWERS}

FIT = {
    "pca": {"method": "pca", "name": MODEL_NAME, "params": {"n_components": 2}, **TABLE},
    "kmeans": {
        "method": "kmeans",
        "params": {"n_clusters": 2},
        "data": [dict(zip(_COLUMNS, row, strict=True)) for row in _FLOWERS],
    },
}
VERSION = {"tags": {"tags": {"reviewed": "yes"}, "promote": False}}
APPLY = {
    "rows": {"model_id": MODEL_NAME, "data": [[5.0, 3.4, 1.5]]},
    "records": {
        "model_id": MODEL_NAME,
        "data": [{"petal_length": 4.4, "sepal_length": 6.6, "sepal_width": 3.0}],
    },
}
INVERSE_TRANSFORM = {"rows": {"model_id": MODEL_NAME, "data": [[1.0, -0.5]]}}
INFER = {
    "rows": {"inputs": [{"name": "data", "shape": [1, 3], "datatype": "FP64", "data": _FLOWERS[0]}]}
}
