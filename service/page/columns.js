// The column selector: a role and a checkbox per column. Checked columns are the fit's features.

import { createApiError } from "./api.js";
import { createButton, createDiv, createElement, createHint, formatCount } from "./dom.js";

const FEATURE_ROLES = ["number", "category", "answer", "vector", "free_text"];
const CATEGORY_ELIGIBLE_ROLES = ["number", "answer", "class", "time", "postal_code", "off_scale"];
const TEXT_ELIGIBLE_ROLES = ["", "text", "category", "note"];
const MAX_SUMMARY_COLUMNS = 12;

export class ColumnSelector {
  #rows = new Map();
  #method = {};
  #reservedColumns = {};
  #datalist = createElement("datalist", { id: "column-names" });
  #hint = createHint();
  #fieldset = createElement("fieldset", { className: "column-list", ariaLabel: "Features" });
  #actions = createDiv(
    "actions",
    createButton("Tick all", () => this.#updateSelection(() => ({ userChecked: true }))),
    createButton("Tick none", () => this.#updateSelection(() => ({ userChecked: false }))),
    createButton("Tick as suggested", () =>
      this.#updateSelection((row) => ({ userChecked: null, defaultChecked: row.suggested })),
    ),
  );
  element = createElement(
    "div",
    { className: "stack", hidden: true },
    this.#hint,
    this.#fieldset,
    this.#actions,
    this.#datalist,
  );
  /** A text summary of the selected features. */
  summary = createHint();

  /** Replaces the column list. A name that was already listed retains its state. */
  setColumnNames(names) {
    this.#rows = new Map(
      names.map((name) => [name, this.#rows.get(name) ?? createColumnRow(name)]),
    );
    this.#datalist.replaceChildren(...names.map((name) => new Option(name, name)));
    this.#fieldset.replaceChildren(...this.#allRows.map((row) => row.element));
    this.element.hidden = false;
    this.#render();
  }

  /**
   * Sets the roles from a diagnosis. `isAutoSelection` means that the service selected the
   * features.
   */
  applyDiagnosis({ column_roles, missing, n_factors }, isAutoSelection) {
    const [roles, missingCounts] = [column_roles, missing.per_feature].map(
      (mapping) => new Map(Object.entries(mapping)),
    );
    const items = n_factors?.items && new Set(n_factors.items);
    for (const row of this.#allRows) {
      const { role, reason } = roles.get(row.name) ?? { role: "number" };
      if (role !== "excluded" && !row.roleSelect.value) Object.assign(row, { role, reason });
      row.missingCount = missingCounts.get(row.name) ?? row.missingCount;
      if (!isAutoSelection || ["weights", "described"].includes(role)) continue;
      row.suggested = FEATURE_ROLES.includes(role);
      row.defaultChecked ??= row.suggested;
      row.isOffScale = role === "category" || (role === "number" && items && !items.has(row.name));
    }
    this.#render();
  }

  /** `reservedColumns` maps an option name to its column, which cannot also be a feature. */
  setMethod(method, reservedColumns) {
    [this.#method, this.#reservedColumns] = [method, reservedColumns];
    this.#render();
  }

  /** Checks exactly the columns in `names`, and dispatches a change event. */
  selectFeatures(names) {
    this.#updateSelection((row) => ({ userChecked: names.includes(row.name) }));
  }

  get #allRows() {
    return [...this.#rows.values()];
  }

  get checkedNames() {
    return this.#allRows.filter((row) => row.checkbox.checked).map((row) => row.name);
  }

  /** Whether the checkboxes and roles equal the automatic selection of the latest diagnosis. */
  get matchesDiagnosis() {
    return this.#allRows.every(
      (row) => (row.userChecked ?? row.defaultChecked) === row.suggested && !row.roleSelect.value,
    );
  }

  /** Returns `features`, `categorical` and `text` as JSON, because a name may contain a comma. */
  getValues() {
    if (this.#method.hasModelColumns) return {};
    if (!this.checkedNames.length) throw createApiError("Tick at least one column.");
    // The service numbers a repeated name as `a`, `a.1`, and takes `a.0` for the first alone.
    const allNames = new Set(this.#allRows.map((row) => row.name));
    const disambiguateName = (name) =>
      allNames.has(`${name}.1`) && !allNames.has(`${name}.0`) ? `${name}.0` : name;
    const values = { features: JSON.stringify(this.checkedNames.map(disambiguateName)) };
    for (const [option, role] of Object.entries({ categorical: "category", text: "free text" })) {
      const names = this.#allRows
        .filter((row) => row.checkbox.checked && row.roleSelect.value === role)
        .map((row) => disambiguateName(row.name));
      if (names.length) values[option] = JSON.stringify(names);
    }
    return values;
  }

  #updateSelection(getChanges) {
    for (const row of this.#allRows) Object.assign(row, getChanges(row));
    this.element.dispatchEvent(new Event("change", { bubbles: true }));
  }

  #render() {
    const { name, usesItems, skipsCategories, hasModelColumns } = this.#method;
    for (const row of this.#allRows) {
      const option = Object.keys(this.#reservedColumns).find((key) =>
        matchesColumnName(this.#reservedColumns[key], row.name),
      );
      const isOffScale = usesItems && row.isOffScale;
      const role = option ?? (isOffScale ? "off_scale" : row.role) ?? "";
      const reason = isOffScale ? "It is not on the items' answer scale." : row.reason;
      const isSkipped = isOffScale || (skipsCategories && row.role === "category");
      row.checkbox.checked =
        !option && Boolean(row.userChecked ?? (row.defaultChecked && !isSkipped));
      row.checkbox.disabled = Boolean(option);
      row.checkbox.hidden = Boolean(hasModelColumns);
      row.roleSelect.options[0].text = role.replace("_", " ");
      const [, categoryOption, textOption] = row.roleSelect.options;
      categoryOption.disabled = !CATEGORY_ELIGIBLE_ROLES.includes(role);
      textOption.disabled = !TEXT_ELIGIBLE_ROLES.includes(role);
      row.roleSelect.disabled =
        Boolean(hasModelColumns) || (categoryOption.disabled && textOption.disabled);
      const notes = [
        row.missingCount && formatCount(row.missingCount, "missing value"),
        !option && reason,
      ];
      row.note.textContent = notes.filter(Boolean).join(". ");
    }
    const { checkedNames } = this;
    const nameList =
      checkedNames.slice(0, MAX_SUMMARY_COLUMNS).join(", ") +
      (checkedNames.length > MAX_SUMMARY_COLUMNS ? ", …" : "");
    const modelColumnsHint = hasModelColumns && `${name} uses the columns that its model names.`;
    this.#actions.hidden = Boolean(modelColumnsHint);
    this.#hint.textContent =
      modelColumnsHint ||
      "Ticked columns are fitted. Ticked text is used as categories, unless its role is free text.";
    this.summary.textContent =
      modelColumnsHint ||
      (nameList && `${formatCount(checkedNames.length, "column")} ticked: ${nameList}`);
  }
}

const matchesColumnName = (input, name) => input?.trim().toLowerCase() === name.toLowerCase();

/**
 * A row has three checkbox states: `suggested` from the latest diagnosis, `defaultChecked` from the
 * first diagnosis, and `userChecked` from the user.
 */
function createColumnRow(name) {
  const checkbox = createElement("input", {
    type: "checkbox",
    oninput: () => (row.userChecked = checkbox.checked),
  });
  const roles = [new Option("", ""), new Option("category"), new Option("free text")];
  const roleSelect = createElement("select", { ariaLabel: `Role of ${name}` }, roles);
  roleSelect.oninput = () => roleSelect.value && (row.userChecked = true);
  const note = createElement("small");
  const element = createDiv(
    "column-row",
    createElement("label", {}, checkbox, createElement("span", {}, name)),
    roleSelect,
    note,
  );
  const row = { name, checkbox, roleSelect, note, element };
  return row;
}
