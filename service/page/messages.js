// Rewrites the service's messages, which address API clients, for users of the page.

const REPLACEMENTS = [
  ["rows are null", "rows have no result"],
  ["GET /models lists the stored models", "Check its name or id"],
  [" in GET /models", " under Models"],
  ["and read /metrics. Use a full key.", "that it names. Do that under Models, or use a full key."],
  ["unless `features` lists it", "unless it is ticked"],
  ["In a form or query, send it as one JSON-valued field.", "Written as JSON."],
  // Remove any other sentence that recommends an HTTP request.
  [/(?<=\. )[^.]*(\b(GET|PUT|POST|DELETE) \/|'Authorization:).*?\.( |$)/g, ""],
];

export const rewriteMessage = (text) =>
  REPLACEMENTS.reduce(
    (result, [pattern, replacement]) => result.replace(pattern, replacement),
    text,
  ).trim();

/** Examples for the fields whose description does not show their syntax. */
export const FIELD_EXAMPLES = {
  missing_values: '`8,9,refused`, or by column `{"age": [99]}`',
  levels: '`{"size": ["S", "M", "L"]}`',
  reduce: '`{"method": "pca", "params": {"n_components": 2}}`',
  tags: '`{"run": "nightly"}`',
  image_shape: "`8,8`",
};
