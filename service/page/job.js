// Polls a fit job across connection errors and reloads, with a progress bar and a Cancel button.

import { createApiError, fetchJson, isRetryable } from "./api.js";
import { createButton, createDiv, createElement } from "./dom.js";

const STORAGE_KEY = "latentia-job";
const CANCELLED_RESULT = { note: "Cancelled. No model was stored." };
const LATE_CANCEL_MESSAGE =
  "It was too late to cancel: the model is stored. You can delete it below.";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const getPendingJob = () => JSON.parse(sessionStorage.getItem(STORAGE_KEY));

/**
 * `startJob(signal)` submits a job, and resolves to its `id` and any state to restore after a
 * reload. Resolves to that object with the model's `id`, plus a `note` if Cancel was clicked.
 */
export async function trackJob(startJob, container) {
  const abortController = new AbortController();
  const { signal } = abortController;
  const progressBar = createElement("progress", { ariaLabel: "Progress" });
  const stageLabel = createElement("span", {}, "sending");
  const cancelButton = createButton("Cancel", () => {
    cancelButton.disabled = true;
    abortController.abort();
  });
  container.replaceChildren(createDiv("job", progressBar, stageLabel, cancelButton));
  let pendingJob;
  try {
    pendingJob = await startJob(signal);
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(pendingJob));
    const job = await pollJob(pendingJob.id, signal, progressBar, stageLabel);
    if (job.status === "failed") throw createApiError(job.error.detail, job.error.status);
    if (job.status === "cancelled") return CANCELLED_RESULT;
    return { ...pendingJob, id: job.model_id, note: signal.aborted ? LATE_CANCEL_MESSAGE : null };
  } catch (error) {
    if (signal.aborted && !pendingJob) return CANCELLED_RESULT;
    throw error;
  } finally {
    if (getPendingJob()?.id === pendingJob?.id) sessionStorage.removeItem(STORAGE_KEY);
    container.replaceChildren();
  }
}

async function pollJob(id, cancelSignal, progressBar, stageLabel) {
  for (let delayMs = 50; ; delayMs = Math.min(1.5 * delayMs, 500)) {
    try {
      const job = await fetchJson(`jobs/${id}`, {
        method: cancelSignal.aborted ? "DELETE" : "GET",
      });
      if (!["queued", "running"].includes(job.status)) return job;
      progressBar.value = job.progress.fraction;
      stageLabel.textContent = `${job.progress.stage}, ${Math.floor(100 * job.progress.fraction)}%`;
    } catch (error) {
      if (!isRetryable(error)) throw error;
      stageLabel.textContent = "reconnecting";
    }
    await sleep(delayMs);
  }
}
