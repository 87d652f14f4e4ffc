// A table file that is uploaded once and then referenced by its dataset id.

import { fetchJson, postForm } from "./api.js";

const TTL_SECONDS = 3600;
const EXPIRY_MARGIN_SECONDS = 600; // Allows for a fit's time in the queue.

export class Dataset {
  #cached;

  /** `getReadOptions` returns the current file parsing options. */
  constructor(file, getReadOptions) {
    this.file = file;
    this.getReadOptions = getReadOptions;
  }

  /**
   * Returns the dataset document. Uploads the file again if the read options have changed, or if
   * the dataset was deleted or is about to expire.
   */
  async ensureUploaded(signal) {
    const readOptions = this.getReadOptions();
    const [key, cached] = [JSON.stringify(readOptions), this.#cached];
    if (cached?.key === key && Date.now() < cached.validUntil) {
      try {
        return await fetchJson(`datasets/${cached.id}`, { signal });
      } catch (error) {
        if (error.status !== 404) throw error;
      }
    }
    const values = { ...readOptions, expires_in: TTL_SECONDS, file: this.file };
    const dataset = await (await postForm("datasets", values, { signal })).json();
    this.#cached = {
      key,
      id: dataset.id,
      validUntil: Date.now() + 1000 * (TTL_SECONDS - EXPIRY_MARGIN_SECONDS),
    };
    return dataset;
  }
}
