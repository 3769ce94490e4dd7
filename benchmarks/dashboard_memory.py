"""The dashboard's memory in Chromium while it watches a link at full rate, whose SNR changes every half minute."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tables

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from programs import chromium
from servers import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, chromium() as browser:
        session = server.http.post("/v1/sessions", json={"link": {"symbol_rate": None}}).json()
        path = f"/v1/sessions/{session['id']}"
        page = browser.new_page(viewport={"width": 1360, "height": 820})
        page.on("pageerror", lambda error: print(error, file=sys.stderr))
        page.goto(f"{server.url}/#session={session['id']}")
        tools, processes = page.context.new_cdp_session(page), browser.new_browser_cdp_session()
        tools.send("Performance.enable")

        rows, started = [], time.monotonic()
        for half in range(1, 2 * minutes + 1):
            page.wait_for_timeout(max(started + 30 * half - time.monotonic(), 0) * 1000)
            server.http.patch(path, json={"link": {"snr_db": 12 + half % 2 * 4}}).raise_for_status()
            if half % 2:
                continue
            tools.send("HeapProfiler.collectGarbage")
            figures = {metric["name"]: metric["value"] for metric in tools.send("Performance.getMetrics")["metrics"]}
            running = processes.send("SystemInfo.getProcessInfo")["processInfo"]
            resident = max(
                psutil.Process(each["id"]).memory_info().rss for each in running if each["type"] == "renderer"
            )
            sizes = figures["JSHeapUsedSize"] / 1e6, resident / 1e6, figures["Nodes"]
            rows.append([str(half // 2), page.inner_text("#symbols"), *map(tables.figure, sizes)])
    print(tables.machine())
    print(
        tables.markdown(["Minute", "Symbols shown", "JavaScript heap, MB", "Renderer process, MB", "DOM nodes"], rows)
    )


if __name__ == "__main__":
    main()
