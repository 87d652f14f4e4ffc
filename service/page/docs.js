// Starts Swagger UI, configured so that "Try it out" sends only the values that the user entered.

const spec = await (await fetch("openapi.json")).json();

// Swagger UI generates a placeholder value, such as "string", for each form field and JSON-valued
// parameter. Both are sent as text, so declare them as strings with an empty example.
const toEmptyTextSchema = (schema) => ({ ...schema, type: "string", examples: [""] });

for (const operation of Object.values(spec.paths).flatMap(Object.values)) {
  const formFields = operation.requestBody?.content["multipart/form-data"]?.schema.properties ?? {};
  for (const [name, { description, format, enum: choices }] of Object.entries(formFields)) {
    formFields[name] = toEmptyTextSchema({ description, format, enum: choices });
  }
  for (const parameter of operation.parameters ?? []) {
    // Swagger UI does not fill in an example that only the schema has.
    if (parameter.in === "path") parameter.example ??= parameter.schema.examples?.[0];
    const isJsonValued = parameter.content || JSON.stringify(parameter.schema).includes('"object"');
    if (isJsonValued) Object.assign(parameter, { content: undefined, schema: toEmptyTextSchema() });
  }
}

function dropEmptyFields(request) {
  if (request.body instanceof FormData) {
    for (const [name, value] of [...request.body]) if (value === "") request.body.delete(name);
  }
  return request;
}

SwaggerUIBundle({
  // /fit comes first, since the other examples use the model that its example stores.
  spec: { ...spec, tags: [{ name: "Fit" }], servers: [{ url: new URL(".", location).href }] },
  dom_id: "#docs",
  validatorUrl: null,
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  requestInterceptor: dropEmptyFields,
});
