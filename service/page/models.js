// The list of stored models: search, open and delete.

import { fetchJson } from "./api.js";
import {
  createButton,
  createCard,
  createDiv,
  createElement,
  createForm,
  createHint,
  focusSection,
} from "./dom.js";
import { createField } from "./fields.js";
import {
  createDeleteButton,
  createModelRow,
  createModelView,
  createPromoteButton,
  formatModelTitle,
  modelEvents,
} from "./model.js";
import { ResultPanel } from "./result-panel.js";
import { createScoringPanel } from "./scoring.js";

const PAGE_SIZE = 20;

export function createModelsView(schemas) {
  const [listPanel, modelPanel] = [new ResultPanel(), new ResultPanel()];
  const searchInput = createElement("input", { type: "search", oninput: () => listModels(0) });
  const searchForm = createForm(
    () => listModels(0),
    createField("Search", searchInput, "By name, id, method or tag."),
  );
  const section = createCard("Stored models", searchForm, listPanel.element);
  const element = createDiv("stack", section, modelPanel.element);
  let pageIndex = 0;

  function listModels(requestedPage = pageIndex) {
    return listPanel.show("Listing the models", async (signal) => {
      const matches = await searchModels(
        searchInput.value,
        (requestedPage + 1) * PAGE_SIZE + 1,
        signal,
      ).catch((error) => {
        if (error.status !== 403) throw error;
        element.replaceChildren(createApplyOnlyView(schemas));
        return [];
      });
      pageIndex = Math.max(0, Math.min(requestedPage, Math.ceil(matches.length / PAGE_SIZE) - 1));
      const [start, end] = [pageIndex * PAGE_SIZE, (pageIndex + 1) * PAGE_SIZE];
      const createPageButton = (text, targetPage) =>
        createButton(text, () => listModels(targetPage).then(() => focusSection(section)));
      const emptyMessage = searchInput.value
        ? "No model matches."
        : "There are none. Drop a table to fit one.";
      return [
        createElement("ul", { className: "models" }, matches.slice(start, end).map(createRow)),
        !matches.length && createHint(emptyMessage),
        createDiv(
          "actions",
          pageIndex && createPageButton("Newer", pageIndex - 1),
          matches.length > end && createPageButton("Older", pageIndex + 1),
        ),
      ];
    });
  }

  function createRow(model) {
    async function openModel() {
      await modelPanel.show("Opening", (signal) => createModelView(schemas, model.id, signal));
      focusSection(modelPanel.element);
    }
    return createModelRow(model, (resultPanel) => [
      createPromoteButton(model, resultPanel),
      createButton("Open", openModel, { ariaLabel: `Open ${formatModelTitle(model)}` }),
      createDeleteButton(model, resultPanel),
    ]);
  }

  modelEvents.addEventListener("change", () => {
    if (element.hidden) return;
    listModels();
    section.querySelector("h2").focus({ preventScroll: true });
  });
  return { element, onShow: () => element.contains(section) && listModels() };
}

/** Returns the models that match `text`, newest first. Stops paging at `minCount` matches. */
async function searchModels(text, minCount, signal) {
  const searchTerm = text.trim().toLowerCase();
  const isMatch = ({ name, other_names, id, method, tags }) =>
    id.startsWith(searchTerm) ||
    [name ?? "", ...other_names, method, ...Object.entries(tags).map((tag) => tag.join("="))].some(
      (value) => value.toLowerCase().includes(searchTerm),
    );
  const limit = searchTerm ? 1000 : Math.min(minCount, 1000);
  const matches = [];
  let cursor;
  do {
    const query = new URLSearchParams({ limit, ...(cursor && { cursor }) });
    const { models, next } = await fetchJson(`models?${query}`, { signal });
    matches.push(...models.filter(isMatch));
    cursor = next;
  } while (cursor && matches.length < minCount);
  return matches;
}

/** The view for an apply-only key, which can only score with a model by name or id. */
function createApplyOnlyView(schemas) {
  const nameInput = createElement("input", { autocapitalize: "off", spellcheck: false });
  const description = createHint("This key may apply a model, but not list or read one.");
  const modelField = createDiv("fields", createField("Model", nameInput, "Its name or id."));
  return createCard(
    "Score a table",
    description,
    modelField,
    createScoringPanel(schemas, () => nameInput.value.trim(), false),
  );
}
