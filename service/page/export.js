// Downloads a model in a format that scores rows without the service.

import { sendRequest } from "./api.js";
import { createButton, createDiv, createDownloadLink, createElement, createHint } from "./dom.js";
import { createField } from "./fields.js";
import { ResultPanel } from "./result-panel.js";

export function createExportPanel(schemas, { id, name }) {
  const resultPanel = new ResultPanel();
  const dialectSelect = createElement(
    "select",
    {},
    schemas.dialects.map((dialect) => new Option(dialect)),
  );
  const tableInput = createElement("input", { value: "data" });

  const exportModel = (format, options) =>
    resultPanel.show("Exporting", async (signal) => {
      const query = new URLSearchParams({ format, ...options });
      const response = await sendRequest(`models/${id}/export?${query}`, { signal });
      const fileName = `${name ?? id}.${format}`;
      const link = createDownloadLink(`Download ${fileName}`, await response.blob(), fileName);
      return createDiv("actions", link);
    });

  return createDiv(
    "stack",
    createHint("Score rows without this service: in Python, in an ONNX runtime or in a database."),
    createDiv(
      "fields",
      createField("SQL dialect", dialectSelect),
      createField("SQL source", tableInput, "The table to score, such as `analytics.customers`."),
    ),
    createDiv(
      "actions",
      createButton("scikit-learn", () => exportModel("joblib")),
      createButton("ONNX", () => exportModel("onnx")),
      createButton("SQL", () =>
        exportModel("sql", { dialect: dialectSelect.value, table: tableInput.value }),
      ),
    ),
    resultPanel.element,
  );
}
