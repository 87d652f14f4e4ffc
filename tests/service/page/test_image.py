"""Test the image quantization view."""

from PIL import Image
from playwright.sync_api import expect

from tests.support.data import EXAMPLES
from tests.support.page import PHONE_VIEWPORT, download_file, fits_viewport_width, get_field


def test_dropped_image_shows_original_quantized_image_and_palette(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("/")
    create_transfer_script = """bytes => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([new Uint8Array(bytes)], "cup.jpg", { type: "image/jpeg" }));
      return transfer;
    }"""
    transfer = page.evaluate_handle(
        create_transfer_script, list((EXAMPLES / "coffee.jpg").read_bytes())
    )
    page.get_by_text("Drop a table").dispatch_event("drop", {"dataTransfer": transfer})
    swatches = page.get_by_role("list", name="Palette").locator("code")
    expect(swatches).to_have_count(16)
    get_field(page, "n_colors").fill("4")
    page.keyboard.press("Enter")
    expect(swatches).to_have_count(4)
    with Image.open(download_file(page, "Download the image")) as image:
        colors = {f"#{bytes(color).hex()}" for _, color in image.convert("RGB").getcolors()}
    assert colors == set(swatches.all_inner_texts())
    for title in ("Before", "After"):
        expect(page.get_by_alt_text(title)).to_have_js_property("naturalWidth", image.width)
    assert fits_viewport_width(page)
