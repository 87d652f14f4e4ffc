// A drop zone that also works as a file input.

import { createElement } from "./dom.js";

export function createDropZone(title, formats, onFile) {
  const input = createElement("input", {
    type: "file",
    className: "visually-hidden",
    ariaLabel: title,
  });
  const note = createElement("small", {}, formats);
  const zone = createElement(
    "label",
    { className: "dropzone" },
    input,
    createElement("strong", {}, title),
    note,
  );

  function selectFile(file) {
    if (!file) return;
    note.textContent = file.name;
    zone.classList.add("has-file");
    onFile(file);
  }

  input.onchange = () => {
    selectFile(input.files[0]);
    input.value = ""; // Otherwise, selecting the same file after an edit fires no change event.
  };
  zone.ondragover = () => zone.classList.add("dragover");
  zone.ondragleave = () => zone.classList.remove("dragover");
  zone.ondrop = (event) => {
    zone.classList.remove("dragover");
    selectFile(event.dataTransfer.files[0]);
  };
  return { element: zone, selectFile };
}

// Enables drops, and prevents a drop outside a zone from navigating to the file.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
