// HTTP requests to the service. Paths are relative, so the page also works under a proxy prefix.

import { getStoredKey, promptForKey } from "./auth.js";
import { rewriteMessage } from "./messages.js";

/**
 * Returns a successful response. Throws an Error with the service's message otherwise, and with
 * `status` if there was a response.
 */
export async function sendRequest(path, options = {}) {
  const key = getStoredKey();
  const headers = { Accept: "application/json", ...options.headers };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    const fileHint = options.body?.has?.("file")
      ? ", or the file has changed since you chose it"
      : "";
    throw new Error(`The service cannot be reached${fileHint}.`);
  });
  if (response.ok) return response;
  const { status } = response;
  if (status === 401 && (await promptForKey())) return sendRequest(path, options);
  const problem = await response.json().catch(() => ({})); // A proxy's error is not JSON.
  throw createApiError(problem.detail ?? `The service answered with status ${status}.`, status);
}

export const createApiError = (detail, status = 422) =>
  Object.assign(new Error(rewriteMessage(detail)), { status });

/** Returns whether the failed request may succeed on a retry. */
export const isRetryable = ({ status = 500 }) => status >= 500 || [408, 429].includes(status);

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

/** Posts `values` as multipart form fields. `values.file` may be a File. */
export function postForm(path, values, options) {
  const body = new FormData();
  for (const [name, value] of Object.entries(values)) body.append(name, value);
  return sendRequest(path, { method: "POST", body, ...options });
}
