// DOM helpers. Strings are always inserted as text, never as markup.

/**
 * `properties` are DOM properties, such as `onclick` or `ariaLabel`. Falsy children are skipped.
 */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const createDiv = (className, ...children) =>
  createElement("div", { className }, ...children);

export const createHint = (...children) => createElement("p", { className: "hint" }, ...children);

export const createButton = (text, onclick, properties = {}) =>
  createElement("button", { type: "button", onclick, ...properties }, text);

export const createSubmitButton = (text) => createElement("button", { className: "primary" }, text);

export const createCard = (title, ...children) =>
  createElement(
    "section",
    { className: "card" },
    createElement("h2", { tabIndex: -1 }, title),
    ...children,
  );

export const createDetails = (title, ...children) =>
  createElement("details", {}, createElement("summary", {}, title), ...children);

export function createForm(onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return createElement("form", { onsubmit }, ...children);
}

/** Scrolls to `section` and moves the keyboard focus to its heading. */
export function focusSection(section) {
  section.querySelector("h2")?.focus({ preventScroll: true });
  section.scrollIntoView();
}

export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Sets `property` (`src` or `href`) to a blob URL, which is revoked when the element is removed.
 */
export function attachBlobUrl(element, property, blob) {
  element[property] = URL.createObjectURL(blob);
  return element;
}

new MutationObserver((mutations) => {
  const removedNodes = mutations.flatMap((mutation) => [...mutation.removedNodes]);
  for (const node of removedNodes.filter((node) => node instanceof Element && !node.isConnected)) {
    for (const { src, href } of node.querySelectorAll('[src^="blob:"], [href^="blob:"]')) {
      URL.revokeObjectURL(src ?? href);
    }
    if (node.src) URL.revokeObjectURL(node.src);
  }
}).observe(document.body, { childList: true, subtree: true });

export const createDownloadLink = (text, blob, name) =>
  attachBlobUrl(createElement("a", { className: "button", download: name }, text), "href", blob);

export const getFileStem = (file) => file.name.replace(/\.[^.]*$/, "");
