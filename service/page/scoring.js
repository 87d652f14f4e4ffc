// Applies a model to a dropped table, and checks that table for drift.

import { postForm } from "./api.js";
import {
  createButton,
  createDetails,
  createDiv,
  createDownloadLink,
  createElement,
  createForm,
  getFileStem,
} from "./dom.js";
import { createDropZone } from "./dropzone.js";
import { createField, createFields, getFormValues, prefillControls } from "./fields.js";
import { createReportFrame } from "./report.js";
import { createWarnings, ResultPanel } from "./result-panel.js";

const MEDIA_TYPES = {
  csv: "text/csv",
  xlsx: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
};
// The service sends this instead of each message if the Latentia-Warnings header would be too long.
const TRUNCATED_WARNING_MESSAGE = "Accept JSON to read it.";

/** New data usually has the training file's format, so its read options are the defaults. */
export const saveReadOptions = (id, readOptions) =>
  sessionStorage.setItem(`latentia-read-options-${id}`, JSON.stringify(readOptions));

const loadReadOptions = (id) => JSON.parse(sessionStorage.getItem(`latentia-read-options-${id}`));

/**
 * `getModelId` returns a model id or name. The file is sent with each request, because an
 * apply-only key cannot create datasets.
 */
export function createScoringPanel(schemas, getModelId, showDriftCheck) {
  let file;
  const [resultPanel, driftPanel] = [
    new ResultPanel(() => element),
    new ResultPanel(() => element),
  ];
  const rescoreButton = createElement("button", { disabled: true }, "Score again");
  const formatSelect = createElement(
    "select",
    {},
    Object.keys(MEDIA_TYPES).map((name) => new Option(name)),
  );
  const [scoringFields, readFields] = [
    createFields(schemas.scoring),
    createFields(schemas.readOptions),
  ];
  scoringFields.prepend(createField("Download as", formatSelect));
  const settingsForm = createForm(
    scoreFile,
    scoringFields,
    readFields,
    createDiv("actions", rescoreButton),
  );
  prefillControls(settingsForm, { keep: "*", ...loadReadOptions(getModelId()) });
  const description = "Each row gets its cluster or coordinates, and an outlier score";
  const zone = createDropZone(
    "Drop a table to score, or choose one",
    description,
    (selectedFile) => {
      file = selectedFile;
      rescoreButton.disabled = false;
      scoreFile();
    },
  );

  const postFile = (path, values, Accept, signal) =>
    postForm(path, { model_id: getModelId(), ...values, file }, { headers: { Accept }, signal });

  function scoreFile() {
    driftPanel.clear();
    const task = async (signal) => {
      const [values, name] = [
        getFormValues(settingsForm),
        `${getFileStem(file)}-scored.${formatSelect.value}`,
      ];
      const response = await postFile("predict", values, MEDIA_TYPES[formatSelect.value], signal);
      const link = createDownloadLink(`Download ${name}`, await response.blob(), name);
      let warnings = JSON.parse(response.headers.get("Latentia-Warnings") ?? "[]");
      if (warnings.some(({ message }) => message === TRUNCATED_WARNING_MESSAGE)) {
        warnings = (await (await postFile("predict", values, "application/json", signal)).json())
          .warnings;
      }
      const actions = createDiv(
        "actions",
        link,
        showDriftCheck && createButton("Check for drift", checkDrift),
      );
      return [...createWarnings(warnings), actions];
    };
    resultPanel.show("Scoring", task, { cancellable: true });
  }

  function checkDrift() {
    const values = Object.entries(getFormValues(settingsForm)).filter(
      ([name]) => name in schemas.drift,
    );
    const task = async (signal) => {
      const response = await postFile("drift", Object.fromEntries(values), "text/html", signal);
      return createReportFrame(response, "Drift check", `${getFileStem(file)}-drift.html`);
    };
    driftPanel.show("Comparing with the training rows", task, { cancellable: true });
  }

  const optionsSection = createDetails("Scoring options", settingsForm);
  const element = createDiv(
    "scoring stack",
    zone.element,
    resultPanel.element,
    optionsSection,
    driftPanel.element,
  );
  return element;
}
