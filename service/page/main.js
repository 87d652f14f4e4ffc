// Builds the views, and shows the one selected by the URL fragment.

import { createImageView } from "./image.js";
import { createModelsView } from "./models.js";
import { loadOptionSchemas } from "./openapi.js";
import { ResultPanel } from "./result-panel.js";
import { createTableView } from "./table.js";

function buildViews(schemas) {
  const imageView = createImageView(schemas);
  const tableView = createTableView(schemas, (file) => {
    location.hash = "#image";
    imageView.selectFile(file);
  });
  return { "#table": tableView, "#image": imageView, "#models": createModelsView(schemas) };
}

function showCurrentView(views) {
  const currentHash = location.hash in views ? location.hash : "#table";
  for (const [hash, view] of Object.entries(views)) {
    view.element.hidden = hash !== currentHash;
    document.querySelector(`nav [href="${hash}"]`).ariaCurrent =
      hash === currentHash ? "page" : null;
  }
  views[currentHash].onShow?.();
}

const rootPanel = new ResultPanel();
document.querySelector("main").append(rootPanel.element);
rootPanel.show("Loading", async () => {
  const views = buildViews(await loadOptionSchemas());
  addEventListener("hashchange", () => showCurrentView(views));
  showCurrentView(views);
  return Object.values(views).map((view) => view.element);
});
