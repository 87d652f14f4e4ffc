// The summary view of a diagnosis.

import { postForm } from "./api.js";
import { createButton, createDetails, createDiv, createElement, getFileStem } from "./dom.js";
import { createReportFrame } from "./report.js";
import { createWarnings, ResultPanel } from "./result-panel.js";

export function createDiagnosisView(diagnosis, dataset, values, onApplySegmentation) {
  const { advice, segments } = diagnosis;
  return [
    createStatistics(diagnosis),
    ...createWarnings(diagnosis.warnings.filter(({ message }) => !advice.includes(message))),
    createElement(
      "ul",
      { className: "advice" },
      advice.map((line) => createElement("li", {}, line)),
    ),
    segments && createDiv("actions", createButton("Use these segments", onApplySegmentation)),
    createPlotsSection(dataset, values),
  ].filter(Boolean);
}

function createStatistics(diagnosis) {
  const { n_rows, features, missing, kmo, n_components, n_clusters, n_groups } = diagnosis;
  const { kind, sizes } = diagnosis.segments ?? {};
  const statistics = Object.entries({
    Rows: n_rows,
    "Incomplete rows": missing.n_incomplete_rows,
    Features: features.length,
    KMO: kmo?.overall.toFixed(2),
    Components: n_components?.parallel,
    Groups: n_clusters && (n_groups || "none"),
    [kind === "natural" ? "Natural segments" : "Segments of a partition"]: sizes?.length,
  }).filter(([, value]) => value != null);
  const createStatistic = ([name, value]) =>
    createDiv(
      "statistic",
      createElement("dt", {}, name),
      createElement("dd", {}, value.toLocaleString("en")),
    );
  return createElement("dl", { className: "statistics" }, statistics.map(createStatistic));
}

/** The plots load when the section is first expanded, because they need a second diagnosis. */
function createPlotsSection(dataset, values) {
  const resultPanel = new ResultPanel();
  const details = createDetails("Plots and details", resultPanel.element);
  details.ontoggle = () => {
    if (!details.open || details.querySelector("iframe")) return;
    resultPanel.show("Drawing", async (signal) => {
      const headers = { Accept: "text/html" };
      const { id } = await dataset.ensureUploaded(signal);
      const response = await postForm("diagnose", { ...values, dataset: id }, { headers, signal });
      return createReportFrame(
        response,
        "Diagnosis",
        `${getFileStem(dataset.file)}-diagnosis.html`,
      );
    });
  };
  return details;
}
