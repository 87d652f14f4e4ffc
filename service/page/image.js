// The image view: colour quantization, with the original and the result side by side.

import { postForm } from "./api.js";
import {
  attachBlobUrl,
  createCard,
  createDiv,
  createDownloadLink,
  createElement,
  createForm,
  createHint,
  createSubmitButton,
  formatCount,
  getFileStem,
} from "./dom.js";
import { createDropZone } from "./dropzone.js";
import { createCollapsibleFields, getFormValues } from "./fields.js";
import { ResultPanel } from "./result-panel.js";

const KILOBYTE_FORMAT = new Intl.NumberFormat("en", { style: "unit", unit: "kilobyte" });
const PERCENT_FORMAT = new Intl.NumberFormat("en", { style: "percent", minimumFractionDigits: 1 });

export function createImageView(schemas) {
  let file;
  const resultPanel = new ResultPanel(() => settingsForm);
  const settingsForm = createForm(
    quantizeImage,
    createCollapsibleFields(schemas.image, ["n_colors"]),
    createDiv("actions", createSubmitButton("Redraw")),
  );
  settingsForm.hidden = true;
  const zone = createDropZone(
    "Drop an image, or choose one",
    "Such as a PNG, JPEG or WebP",
    (selectedFile) => {
      file = selectedFile;
      settingsForm.hidden = false;
      quantizeImage();
    },
  );

  function quantizeImage() {
    resultPanel.show("Finding the palette", async (signal) => {
      const response = await postForm(
        "quantize-image",
        { ...getFormValues(settingsForm), file },
        { signal },
      );
      return createComparison(file, await response.json());
    });
  }

  const description = createHint(
    "The palette is fitted to the image's own pixels. Nothing is stored.",
  );
  const title = "Redraw an image in few colours";
  return {
    element: createCard(title, description, zone.element, settingsForm, resultPanel.element),
    selectFile: zone.selectFile,
  };
}

function createComparison(file, { image, palette, shares, psnr }) {
  const bytes = Uint8Array.from(atob(image), (character) => character.charCodeAt(0));
  const quantized = new Blob([bytes], { type: "image/png" });
  const quality = psnr === null ? "no pixel changed" : `PSNR ${psnr.toFixed(1)} dB`;
  const swatches = palette.map((color, i) => createSwatch(color, shares[i]));
  return [
    createDiv(
      "comparison",
      createFigure("Before", file),
      createFigure("After", quantized, formatCount(palette.length, "colour"), quality),
    ),
    createElement("ul", { className: "palette", ariaLabel: "Palette" }, swatches),
    createDiv(
      "actions",
      createDownloadLink(
        "Download the image",
        quantized,
        `${getFileStem(file)}-${palette.length}.png`,
      ),
    ),
  ];
}

function createFigure(title, blob, ...notes) {
  const image = attachBlobUrl(createElement("img", { alt: title }), "src", blob);
  image.onerror = () =>
    image.replaceWith(createHint("This browser cannot show the file's format."));
  const caption = [KILOBYTE_FORMAT.format(Math.ceil(blob.size / 1000)), ...notes].join(", ");
  return createElement(
    "figure",
    {},
    image,
    createElement("figcaption", {}, createElement("strong", {}, title), ` ${caption}`),
  );
}

function createSwatch(color, fraction) {
  const colorSample = createDiv("swatch");
  colorSample.style.backgroundColor = color;
  return createElement(
    "li",
    {},
    colorSample,
    createElement("code", {}, color),
    createElement("small", {}, PERCENT_FORMAT.format(fraction)),
  );
}
