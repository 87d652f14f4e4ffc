// The table view: upload, diagnosis, column selection and fit.

import { postForm } from "./api.js";
import { ColumnSelector } from "./columns.js";
import { Dataset } from "./dataset.js";
import { createDiagnosisView } from "./diagnosis.js";
import {
  createCard,
  createDetails,
  createDiv,
  createElement,
  createForm,
  createHint,
  focusSection,
} from "./dom.js";
import { createDropZone } from "./dropzone.js";
import { createFields, getFormValues, prefillControls } from "./fields.js";
import { createFitView, resumePendingFit } from "./fit.js";
import { ResultPanel } from "./result-panel.js";

export function createTableView(schemas, onImage) {
  const container = createDiv("stack", resumePendingFit(schemas));
  const formats = "CSV, Excel, Parquet, Arrow, JSON, NumPy, SPSS or Stata";
  const zone = createDropZone("Drop a table, or choose one", formats, (file) => {
    if (!file.type.startsWith("image/"))
      return container.replaceChildren(createFitWorkflow(schemas, file));
    container.replaceChildren();
    onImage(file);
  });
  const description = createHint(
    "See what the table holds, fit a model on it, and apply that to new rows. ",
    "The service keeps the file for an hour.",
  );
  return {
    element: createDiv(
      "stack",
      createCard("Find the structure in a table", description, zone.element),
      container,
    ),
  };
}

/** Rebuilt for each file, so that no option carries over from the previous file. */
function createFitWorkflow(schemas, file) {
  const element = createDiv("stack");
  const resultPanel = new ResultPanel(() => element);
  const columns = new ColumnSelector();
  const [readFields, preprocessFields] = [
    createFields(schemas.readOptions),
    createFields(schemas.preprocessing),
  ];
  const dataset = new Dataset(file, () => getFormValues(readFields));
  const getValues = () => ({ ...getFormValues(preprocessFields), ...columns.getValues() });
  const fitView = createFitView(
    schemas,
    dataset,
    () => diagnosisPromise.then(getValues),
    columns.summary,
    element,
  );
  let recommended, diagnosisPromise;

  /** Updates the checkboxes and the recommended preprocessing to match the other controls. */
  function syncControls() {
    const { index, weights } = getFormValues(readFields, preprocessFields);
    columns.setMethod(fitView.getMethod(), { index, weights });
    let { log, missing, ...rest } = recommended?.preprocess ?? {};
    if (Array.isArray(log)) log = log.filter((name) => columns.checkedNames.includes(name));
    // Not every method accepts missing values.
    if (fitView.getMethod().name !== recommended?.method) missing = null;
    prefillControls(preprocessFields, { ...rest, missing, log: log?.length === 0 ? null : log });
  }

  /** With `resetSelection`, first requests a diagnosis with automatic column selection. */
  function runDiagnosis(resetSelection) {
    const task = async (signal) => {
      const uploaded = await dataset.ensureUploaded(signal);
      let sentOptions, diagnosis;
      const requestDiagnosis = async (members) => {
        sentOptions = members;
        diagnosis = await postForm("diagnose", { ...sentOptions, dataset: uploaded.id }, { signal })
          .then((response) => response.json())
          // An error may ask the user to select columns.
          .finally(() => columns.setColumnNames(uploaded.columns));
        columns.applyDiagnosis(diagnosis, !sentOptions.features);
      };
      if (resetSelection) {
        recommended = null;
        syncControls();
        await requestDiagnosis(getFormValues(preprocessFields));
      }
      if (!resetSelection || !columns.matchesDiagnosis) await requestDiagnosis(getValues());
      const fit = diagnosis.recommended.clustering ?? diagnosis.recommended.reduction;
      if (fitView.applyRecommendation(fit) || resetSelection) recommended = fit;
      syncControls();
      return createDiagnosisView(diagnosis, dataset, sentOptions, () =>
        applySegmentation(diagnosis),
      );
    };
    diagnosisPromise = resultPanel.show("Sending and examining the table", task, {
      cancellable: true,
    });
  }

  function applySegmentation(diagnosis) {
    recommended = diagnosis.recommended.segmentation;
    fitView.replaceSettings(recommended);
    columns.selectFeatures(diagnosis.segments.features);
    focusSection(fitView.elements[0]);
  }

  function diagnoseSelectedColumns() {
    runDiagnosis(false);
    resultPanel.element.parentElement.scrollIntoView();
  }

  const createAction = (text) => createDiv("actions", createElement("button", {}, text));
  const readForm = createForm(() => runDiagnosis(true), readFields, createAction("Read again"));
  const columnsForm = createForm(
    diagnoseSelectedColumns,
    columns.element,
    createDetails("Scaling, missing values and weights", preprocessFields),
    createAction("Diagnose these columns"),
  );
  element.append(
    createCard("Diagnosis", resultPanel.element, createDetails("Reading options", readForm)),
    createCard("Columns", columnsForm),
    ...fitView.elements,
  );
  for (const control of element.querySelectorAll("[name=weights], [name=color_by], [name=index]")) {
    control.setAttribute("list", "column-names");
  }
  element.onchange = syncControls;
  runDiagnosis(true);
  return element;
}
