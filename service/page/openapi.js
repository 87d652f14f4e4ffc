// Loads each form's options from the OpenAPI document, as a map from option name to JSON schema.

import { fetchJson } from "./api.js";

const omitKeys = (schemas, ...names) =>
  Object.fromEntries(Object.entries(schemas).filter(([name]) => !names.includes(name)));

export async function loadOptionSchemas() {
  const { paths, components } = await fetchJson("openapi.json");
  const resolveReference = (reference) => components.schemas[reference.split("/").pop()];
  const getProperties = (schema) => resolveReference(schema.$ref).properties;
  const getBodySchema = (path) => paths[path].post.requestBody.content["application/json"].schema;

  const readOptions = omitKeys(
    getProperties(getBodySchema("/datasets")),
    "data",
    "source",
    "expires_in",
  );
  const diagnoseOptions = getProperties(getBodySchema("/diagnose"));
  const omitInputOptions = (schemas, ...names) =>
    omitKeys(schemas, ...Object.keys(readOptions), "data", "dataset", ...names);
  const { mapping } = getBodySchema("/fit").anyOf.find(
    (choice) => choice.discriminator,
  ).discriminator;
  const methods = Object.entries(mapping).map(([name, reference]) => {
    const request = resolveReference(reference).properties;
    const { description, properties } = resolveReference(request.params.$ref);
    const hiddenOptions = ["method", "params", "n_colors", "return_output"];
    const extras = omitKeys(request, ...Object.keys(diagnoseOptions), ...hiddenOptions);
    const columnFlags = {
      usesItems: name === "factor_analysis",
      skipsCategories: name === "bayesian_mixture",
      hasModelColumns: name === "cfa",
    };
    return { name, description, params: properties, extras, ...columnFlags };
  });
  return {
    readOptions,
    methods,
    // The column selector sets `features`, `exclude`, `categorical` and `text`.
    preprocessing: {
      ...omitKeys(getProperties(diagnoseOptions.preprocess), "categorical", "text"),
      ...omitInputOptions(diagnoseOptions, "features", "exclude", "preprocess", "random_state"),
    },
    scoring: omitInputOptions(
      getProperties(getBodySchema("/predict")),
      "model_id",
      "destination",
      "expires_in",
    ),
    drift: getProperties(getBodySchema("/drift")),
    dialects: paths["/models/{id}/export"].get.parameters.find(({ name }) => name === "dialect")
      .schema.enum,
    image: omitKeys(
      getProperties(getBodySchema("/quantize-image")),
      "image",
      "return_image",
      "format",
    ),
  };
}
