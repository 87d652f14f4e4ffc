// Form controls generated from JSON schemas. Controls start empty and empty ones are not sent, so
// only the service applies defaults and validates values. Labels are the API's member names, which
// its error messages also use.

import { createDetails, createDiv, createElement } from "./dom.js";
import { FIELD_EXAMPLES, rewriteMessage } from "./messages.js";

const TEXTAREA_THRESHOLD_LENGTH = 10_000;

let fieldCount = 0;

export function createField(label, control, description = "") {
  control.id = `field-${++fieldCount}`;
  control.setAttribute("aria-describedby", `${control.id}-hint`);
  const parts = description
    .split("`")
    .map((text, i) => (i % 2 ? createElement("code", {}, text) : text));
  return createDiv(
    "field",
    createElement("label", { htmlFor: control.id }, label),
    control,
    createElement("small", { id: `${control.id}-hint` }, parts),
  );
}

export function createFields(schemas) {
  const createSchemaField = ([name, schema]) =>
    createField(name, createControl(name, schema), getHintText(name, schema));
  const element = createDiv("fields", Object.entries(schemas).map(createSchemaField));
  element.oninput = ({ target }) => (target.dataset.edited = true);
  return element;
}

/** Returns the description without the default value, which the control displays. */
function getHintText(name, { description = "" }) {
  const text = rewriteMessage(
    description.replace(/\s+/g, " ").replace(/ ?Default: `[^`]*`\.$/, ""),
  );
  return name in FIELD_EXAMPLES ? `${text} For example ${FIELD_EXAMPLES[name]}.` : text;
}

/** Shows the fields in `visibleNames`, and puts the others in a collapsed section. */
export function createCollapsibleFields(
  schemas,
  visibleNames = Object.keys(schemas).slice(0, 3),
  title = "More options",
) {
  const createSubset = (isVisible) =>
    createFields(
      Object.fromEntries(
        Object.entries(schemas).filter(([name]) => visibleNames.includes(name) === isVisible),
      ),
    );
  const collapsedFields = createSubset(false);
  return createDiv(
    "stack",
    createSubset(true),
    collapsedFields.hasChildNodes() && createDetails(title, collapsedFields),
  );
}

/** Returns the non-empty control values in `containers`, by control name. */
export function getFormValues(...containers) {
  const controls = containers.flatMap((container) => [...container.querySelectorAll("[name]")]);
  return Object.fromEntries(
    controls
      .filter((control) => control.value !== "")
      .map((control) => [control.name, control.value]),
  );
}

/** Sets the unedited controls in `container` to `values`, and expands newly filled sections. */
export function prefillControls(container, values) {
  for (const control of container.querySelectorAll("[name]:not([data-edited])")) {
    const [value, previousValue] = [values[control.name] ?? "", control.value];
    control.value = typeof value === "object" ? JSON.stringify(value) : value;
    if (control.selectedIndex < 0) control.value = ""; // The select has no such option.
    if (control.value && !previousValue) control.closest("details")?.setAttribute("open", "");
  }
}

/** Expands and highlights the controls that `message` names, as 'decimal' or decimal=... */
export function highlightNamedControls(message, container) {
  for (const control of container.querySelectorAll("[name]")) {
    const isNamed = new RegExp(`['.]${control.name}'|\\b${control.name}=`).test(message);
    control.classList.toggle("highlighted", isNamed);
    if (isNamed) control.closest("details")?.setAttribute("open", "");
  }
}

function createControl(name, schema) {
  const defaultText = String(schema["x-default"] ?? "");
  const variants = (schema.anyOf ?? [schema]).filter((variant) => variant.type !== "null");
  const choices = variants.map(getChoices);
  if (!choices.every(Boolean)) {
    const tag = schema.maxLength > TEXTAREA_THRESHOLD_LENGTH ? "textarea" : "input";
    return createElement(tag, {
      name,
      placeholder: defaultText,
      autocapitalize: "off",
      spellcheck: false,
    });
  }
  const defaultOption = new Option(defaultText ? `default (${defaultText})` : "default", "");
  return createElement(
    "select",
    { name },
    defaultOption,
    choices.flat().map((choice) => new Option(choice)),
  );
}

function getChoices(variant) {
  if (variant.type === "boolean") return [true, false];
  return "const" in variant ? [variant.const] : variant.enum;
}
