"""Test the page's main workflow in Firefox, through geckodriver's WebDriver protocol."""

import os
import shutil
import subprocess
from contextlib import suppress

import httpx
import pandas as pd
import pytest

from tests.support.api import assert_status
from tests.support.data import EXAMPLES
from tests.support.server import find_free_port, wait_until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
# geckodriver disables updates and telemetry. These preferences disable other external requests.
OFFLINE_PREFS = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


@pytest.fixture
def firefox(tmp_path):
    """A function that sends one WebDriver command. Downloads are saved in `tmp_path`."""
    if not (FIREFOX and shutil.which("geckodriver")):
        pytest.skip("Firefox or geckodriver is not on PATH")
    port = find_free_port()
    command = ["geckodriver", f"--port={port}", f"--websocket-port={find_free_port()}"]
    prefs = OFFLINE_PREFS | {
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
    }
    options = {"binary": FIREFOX, "args": ["-headless"], "prefs": prefs}
    capabilities = {
        "alwaysMatch": {"moz:firefoxOptions": options, "timeouts": {"implicit": 120_000}}
    }
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)

    def is_driver_ready():
        with suppress(httpx.TransportError):
            return client.get("/status").is_success

    with subprocess.Popen(command, env=os.environ | {"HOME": str(tmp_path)}) as driver, client:
        try:
            wait_until(is_driver_ready)
            new_session = assert_status(
                client.post("/session", json={"capabilities": capabilities})
            )["value"]
            session_path = f"/session/{new_session['sessionId']}"
            yield lambda path, **body: assert_status(
                client.post(f"{session_path}/{path}", json=body)
            )["value"]
            client.delete(session_path)
        finally:
            driver.terminate()


def test_fit_report_and_scoring_work_in_firefox(firefox, server, tmp_path):
    def find_element(xpath):
        [element] = firefox("element", using="xpath", value=xpath).values()
        return f"element/{element}"

    table_path = EXAMPLES / "faithful.csv"
    firefox("url", url=server.url)
    firefox(find_element("//input[@type='file']") + "/value", text=str(table_path))
    find_element("//ul[@class='advice']/li")
    firefox(find_element("//option[.='pca']") + "/click")
    firefox(find_element("//button[.='Fit']") + "/click")
    firefox(find_element("//div[@class='scoring stack']//input") + "/value", text=str(table_path))
    firefox(find_element("//a[@download='faithful-scored.csv']") + "/click")
    download_path = tmp_path / "faithful-scored.csv"
    wait_until(lambda: download_path.exists() and download_path.stat().st_size)
    scored, rows = pd.read_csv(download_path), pd.read_csv(table_path)
    pd.testing.assert_frame_equal(scored[rows.columns], rows)
    assert scored["outlier_score"].notna().all()

    find_element("//iframe[@title='Report' and contains(@style, 'height')]")
    firefox("frame", id=0)
    find_element("//h3[.='Loadings']")
