// Must compile under --strict with the types that openapi-typescript generates, and then run.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

const client = createClient<paths>({ baseUrl: process.argv[2] });
const data = Array.from({ length: 60 }, (_, i) => ({ a: (i % 2) * 9 + (i % 3), b: (i % 2) * 9 }));

const fit = await client.POST("/fit", { body: { method: "kmeans", data, params: { n_clusters: 2 } } });
assert(fit.data && "summary" in fit.data && fit.data.method === "kmeans", fit.error?.detail);
assert.deepEqual(fit.data.summary.sizes, [30, 30]);

const model_id = fit.data.id;
const prediction = await client.POST("/predict", { body: { model_id, data: data.slice(0, 2) } });
assert.deepEqual(prediction.data?.labels?.sort(), [0, 1]);

const notFound = await client.POST("/predict", { body: { model_id: "absent", data } });
assert.equal(notFound.error?.status, 404);

const ids = ["9007199254740993", "9223372036854775807", "7"];
const csv = await client.POST("/predict", {
  params: { query: { model_id, keep: ["account"] } },
  headers: { "Content-Type": "text/csv" },
  body: `id,account,a,b\n${ids.map((id) => `${id},${id},1,2`).join("\n")}`,
  bodySerializer: (text) => text,
});
assert.deepEqual(csv.data?.index?.map(String), ids);
assert.deepEqual(csv.data?.kept?.account.map(String), ids);
