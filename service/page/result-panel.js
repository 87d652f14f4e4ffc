// A panel that shows a request's progress, and then its result or error.

import { isRetryable } from "./api.js";
import { createButton, createDiv, createElement, createHint } from "./dom.js";
import { highlightNamedControls } from "./fields.js";
import { rewriteMessage } from "./messages.js";

export class ResultPanel {
  #status = createElement("div", { role: "status", className: "stack" });
  #result = createDiv("stack");
  #abortController;
  #getScope;
  element = createDiv("result-panel stack", this.#status, this.#result);

  /** `getScope` returns the element whose controls an error message may name. */
  constructor(getScope = () => this.#result) {
    this.#getScope = getScope;
  }

  /** Shows the elements that `task(signal)` resolves to. Aborts the previous task. */
  async show(statusText, task, { cancellable = false } = {}) {
    this.#abortController?.abort();
    const { signal } = (this.#abortController = new AbortController());
    const retryAction = createDiv(
      "actions",
      createButton("Try again", () => this.show(statusText, task, { cancellable })),
    );
    const cancelButton = createButton("Cancel", () =>
      this.clear(createHint("Cancelled."), retryAction),
    );
    this.#status.replaceChildren(
      createElement("p", { className: "busy" }, statusText, cancellable && cancelButton),
    );
    this.#result.inert = true;
    const { elements = [], error } = await task(signal).then(
      (elements) => ({ elements }),
      (error) => ({ error }),
    );
    if (signal.aborted) return;
    this.clear();
    if (error) {
      this.#status.append(createElement("p", { className: "error", role: "alert" }, error.message));
      if (isRetryable(error) || error.status === 401) this.#status.append(retryAction);
    }
    this.#result.append(...[elements].flat().filter(Boolean));
    highlightNamedControls(error?.message ?? "", this.#getScope());
  }

  /** Clears the panel and aborts the running task. */
  clear(...status) {
    this.#abortController?.abort();
    this.#status.replaceChildren(...status);
    this.#result.replaceChildren();
    this.#result.inert = false;
  }
}

export const createWarnings = (warnings) =>
  warnings.map(({ message }) =>
    createElement("p", { className: "warning" }, rewriteMessage(message)),
  );
