// The fit form: method selection, parameters and job submission.

import { postForm } from "./api.js";
import {
  createCard,
  createDiv,
  createElement,
  createForm,
  createHint,
  createSubmitButton,
  focusSection,
} from "./dom.js";
import { createCollapsibleFields, createField, getFormValues, prefillControls } from "./fields.js";
import { getPendingJob, trackJob } from "./job.js";
import { createModelView } from "./model.js";
import { ResultPanel } from "./result-panel.js";
import { saveReadOptions } from "./scoring.js";

/**
 * `getTableValues` resolves to the options of the preceding steps, whose controls are in `scope`.
 */
export function createFitView(schemas, dataset, getTableValues, summary, scope) {
  const methodSelect = createElement(
    "select",
    { name: "method" },
    schemas.methods.map((method) => new Option(method.name)),
  );
  const getMethod = () => schemas.methods[methodSelect.selectedIndex];
  const paramsContainer = createDiv("stack");
  const submitButton = createSubmitButton("Fit");
  const { elements, modelElement, runFit } = createFitRunner(schemas, () => scope, submitButton);
  const methodField = createDiv("fields", createField("method", methodSelect));
  const extraFields = createCollapsibleFields(
    schemas.methods[0].extras,
    ["name", "color_by"],
    "Versions and more",
  );
  const settingsForm = createForm(
    submitFit,
    methodField,
    paramsContainer,
    extraFields,
    summary,
    createDiv("actions", submitButton),
  );
  let editedParams = {}; // Preserved when the method changes.
  let recommended;
  let isEdited = false;
  settingsForm.oninput = () => (isEdited = true);
  paramsContainer.oninput = ({ target }) => (editedParams[target.name] = target.value);

  function renderParams() {
    paramsContainer.replaceChildren(
      createHint(getMethod().description),
      createCollapsibleFields(getMethod().params),
    );
    prefillControls(paramsContainer, {
      ...(recommended?.method === methodSelect.value && recommended.params),
      ...editedParams,
    });
  }

  /** Prefills the form from a recommended fit, unless the user has edited it. */
  function applyRecommendation(fit) {
    if (isEdited || !fit) return false;
    recommended = fit;
    methodSelect.value = fit.method;
    renderParams();
    return true;
  }

  /** Prefills the form from `fit`, and discards the user's edits of the method and parameters. */
  function replaceSettings(fit) {
    [editedParams, isEdited] = [{}, false];
    isEdited = applyRecommendation(fit);
  }

  function submitFit() {
    runFit(async (signal) => {
      isEdited = true;
      const values = { ...getFormValues(settingsForm), ...(await getTableValues()) };
      const readOptions = dataset.getReadOptions();
      const { id } = await dataset.ensureUploaded(signal);
      // No abort signal: cancelling the job requires the id in this response.
      const headers = { Prefer: "respond-async" };
      const job = await (await postForm("fit", { ...values, dataset: id }, { headers })).json();
      return { id: job.id, readOptions };
    });
  }

  methodSelect.onchange = renderParams;
  renderParams();
  return {
    elements: [createCard("Method", settingsForm, ...elements), modelElement],
    getMethod,
    applyRecommendation,
    replaceSettings,
  };
}

/** Resumes tracking the fit, if any, that was running when this tab was reloaded. */
export function resumePendingFit(schemas) {
  const pendingJob = getPendingJob();
  if (!pendingJob) return [];
  const { elements, modelElement, runFit } = createFitRunner(schemas);
  runFit(async () => pendingJob);
  return [createCard("Your last fit", ...elements), modelElement];
}

/** Runs one fit at a time. The last model stays displayed until a newer one replaces it. */
function createFitRunner(schemas, getScope, submitButton = {}) {
  const [progress, resultPanel, modelPanel] = [
    createDiv("stack"),
    new ResultPanel(getScope),
    new ResultPanel(),
  ];

  function runFit(startJob) {
    if (submitButton.ariaDisabled) return;
    resultPanel.show("", async () => {
      submitButton.ariaDisabled = "true"; // Unlike `disabled`, this preserves the focus.
      const { id, readOptions, note } = await trackJob(startJob, progress).finally(
        () => (submitButton.ariaDisabled = null),
      );
      if (id) {
        saveReadOptions(id, readOptions);
        await modelPanel.show("Opening the model", (signal) =>
          createModelView(schemas, id, signal),
        );
        if (!note) focusSection(modelPanel.element);
      }
      return note && createHint(note);
    });
  }

  return { elements: [progress, resultPanel.element], modelElement: modelPanel.element, runFit };
}
