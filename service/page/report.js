// Shows and prints an HTML report. It is fetched as a blob, because an iframe cannot send the
// Authorization header.

import {
  attachBlobUrl,
  createButton,
  createDiv,
  createDownloadLink,
  createElement,
} from "./dom.js";

let frameToPrint;

export async function createReportFrame(response, title, fileName) {
  const blob = await response.blob();
  // The sandbox blocks scripts. allow-same-origin is needed only to measure and print the content.
  const frame = attachBlobUrl(
    createElement("iframe", { title, sandbox: "allow-same-origin" }),
    "src",
    blob,
  );
  frame.onload = () => {
    const root = frame.contentDocument.documentElement;
    new ResizeObserver(() => (frame.style.height = `${root.offsetHeight + 1}px`)).observe(root);
  };
  const downloadLink = createDownloadLink(`Download the ${title.toLowerCase()}`, blob, fileName);
  const printButton = createButton("Print", () => {
    frameToPrint = frame;
    print();
  });
  return [createDiv("actions", downloadLink, printButton), frame];
}

// Browsers put page breaks through the text lines and plots of an iframe. Print a copy of its
// content instead of the page: the frame whose Print button was clicked, or else the last visible
// one.
addEventListener("beforeprint", () => {
  const frame =
    frameToPrint ??
    [...document.querySelectorAll("iframe")].findLast((candidate) => candidate.checkVisibility());
  const report = frame?.contentDocument;
  if (!report?.querySelector("main")) return;
  const copy = createElement(
    "html",
    {},
    [report.querySelector("style"), report.body].map((node) => node.cloneNode(true)),
  );
  const printContainer = createElement("section", { id: "print-copy" });
  printContainer.attachShadow({ mode: "open" }).append(copy);
  document.getElementById("print-copy")?.remove();
  document.body.append(printContainer);
});

addEventListener("afterprint", () => {
  frameToPrint = null;
  document.getElementById("print-copy")?.remove();
});
