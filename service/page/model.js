// The view of one stored model: file scoring, the versions of its name, and its report.

import { fetchJson, sendRequest } from "./api.js";
import {
  createButton,
  createCard,
  createDiv,
  createElement,
  createHint,
  formatCount,
} from "./dom.js";
import { createExportPanel } from "./export.js";
import { createReportFrame } from "./report.js";
import { ResultPanel } from "./result-panel.js";
import { createScoringPanel } from "./scoring.js";

const MAX_LISTED_VERSIONS = 20;
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});

/** Includes an id prefix, because versions share a name. */
export const formatModelTitle = ({ name, id }) =>
  name ? `${name} (${id.slice(0, 8)})` : id.slice(0, 8);

export function formatModelSummary({ method, n_samples, n_features, created_at, tags }) {
  const size = `${method} on ${formatCount(n_samples, "row")}, ${formatCount(n_features, "feature")}`;
  const tagLabels = Object.entries(tags).map((tag) => tag.join("="));
  return [size, DATE_TIME_FORMAT.format(new Date(created_at)), ...tagLabels].join(" · ");
}

/** Emits "change" when the stored models change. `detail` is the id of a deleted model. */
export const modelEvents = new EventTarget();

const dispatchModelChange = (detail) =>
  modelEvents.dispatchEvent(new CustomEvent("change", { detail }));

/** Returns a list item. `createActions(resultPanel)` returns its buttons. */
export function createModelRow(model, createActions) {
  const resultPanel = new ResultPanel();
  const title = createElement(
    "strong",
    {},
    formatModelTitle(model),
    model.live && createElement("mark", {}, "live"),
  );
  const text = createDiv(
    "description",
    title,
    createElement("small", {}, formatModelSummary(model)),
  );
  return createElement(
    "li",
    {},
    text,
    createDiv("actions", createActions(resultPanel)),
    resultPanel.element,
  );
}

export function createDeleteButton(model, resultPanel) {
  const liveWarning = model.name ? ` If it is live, ${model.name} will answer no more calls.` : "";
  function deleteModel() {
    const question = `Delete the model ${formatModelTitle(model)}?\n${formatModelSummary(model)}\nThis cannot be undone.`;
    if (!confirm(question + (model.live === false ? "" : liveWarning))) return;
    resultPanel.show("Deleting", async () => {
      await sendRequest(`models/${model.id}`, { method: "DELETE" });
      dispatchModelChange(model.id);
    });
  }
  return createButton("Delete", deleteModel, {
    ariaLabel: `Delete ${formatModelTitle(model)}`,
    className: "danger",
  });
}

export async function createModelView(schemas, id, signal) {
  const model = await fetchJson(`models/${id}`, { signal });
  const [reportPanel, deletionPanel, versionsPanel] = [
    new ResultPanel(),
    new ResultPanel(),
    new ResultPanel(),
  ];
  const description = createHint(
    `${formatModelSummary(model)}. Its id is `,
    createElement("code", {}, id),
    ".",
  );
  const title = model.name ? `Model ${model.name}` : "Model";
  const actions = createDiv("actions", createDeleteButton(model, deletionPanel));
  const element = createDiv(
    "stack",
    createCard(
      title,
      description,
      createScoringPanel(schemas, () => id, true),
      actions,
      deletionPanel.element,
    ),
    model.name &&
      createCard(
        "Versions",
        createHint("Calls by name reach the live one."),
        versionsPanel.element,
      ),
    createCard("Report", reportPanel.element),
    createCard("Export", createExportPanel(schemas, model)),
  );
  const listVersions = () =>
    model.name &&
    versionsPanel.show("Listing the versions", (signal) => createVersionList(model.name, signal));
  modelEvents.addEventListener("change", function onModelChange({ detail: deletedId }) {
    if (!element.isConnected) modelEvents.removeEventListener("change", onModelChange);
    else if (deletedId === id)
      element.replaceChildren(createHint(`${formatModelTitle(model)} was deleted.`));
    else listVersions();
  });
  listVersions();
  reportPanel.show("Drawing the report", async () => {
    const response = await sendRequest(`models/${id}/report`, { headers: { Accept: "text/html" } });
    return createReportFrame(response, "Report", `${model.name ?? id}.html`);
  });
  return element;
}

async function createVersionList(name, signal) {
  const query = new URLSearchParams({ name, limit: MAX_LISTED_VERSIONS });
  const { models, next } = await fetchJson(`models?${query}`, { signal });
  const createRow = (model) =>
    createModelRow(model, (resultPanel) => createPromoteButton({ ...model, name }, resultPanel));
  return [
    createElement("ul", { className: "models" }, models.map(createRow)),
    next && createHint("For older ones, search for the name under Models."),
  ];
}

/** Returns a button that makes `model` the live version, for promotion or rollback. */
export function createPromoteButton(model, resultPanel) {
  function promoteModel() {
    if (!confirm(`Let ${formatModelTitle(model)} answer all calls to ${model.name} from now on?`))
      return;
    resultPanel.show("Moving the name", async () => {
      const body = JSON.stringify({ model_id: model.id });
      const headers = { "Content-Type": "application/json" };
      await sendRequest(`names/${encodeURIComponent(model.name)}`, {
        method: "PUT",
        body,
        headers,
      });
      dispatchModelChange();
    });
  }
  const ariaLabel = `Make live ${formatModelTitle(model)}`;
  return model.name && !model.live && createButton("Make live", promoteModel, { ariaLabel });
}
