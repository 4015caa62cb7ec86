"""The commands of docs/nightly.md for a lab's own server, and its webhook recipe, run as written in a clean shell."""

import json
import os
import pty
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from conftest import REPOSITORY, eventually, listens
from manual import blocks
from served import NAMES, Served

pytestmark = pytest.mark.slow
KEPT = ("PATH", "PYTHONPATH", "DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED", "SLURM_CPUS_PER_TASK")


@pytest.fixture
def receiver():
    """A webhook's address on loopback, and the texts that it has received."""
    texts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", texts
        server.shutdown()


def test_the_documented_commands_and_the_webhook(lab, background, receiver):
    name = 'a "quoted" {{ 7 * 7 }} run'
    lab.add(name), lab.add("lost", None)
    shutil.copy(REPOSITORY / "prefect.yaml", lab.root)
    server, (address, texts) = Served(lab, "user:password"), receiver
    clean = {key: os.environ[key] for key in KEPT if key in os.environ} | {"HOME": str(lab.root)}
    clean |= {"PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false", "PREFECT_WORKER_QUERY_SECONDS": "1"}
    clean |= {"PREFECT_SERVER_UI_ENABLED": "false"}  # or it copies its files into site-packages
    _, terminal = pty.openpty()  # on which a question would wait for ever

    def shell(block):
        for shown, ours in (("4200", server.port), ("/path/to/RUNS", lab.runs), ("/path/to/DATA", lab.data)):
            block = block.replace(shown, str(ours))
        *before, last = block.splitlines()
        return background("bash", "-ec", "\n".join([*before, f"exec {last}"]), env=clean, cwd=lab.root, stdin=terminal)

    start, deploy = (block for block in blocks("docs/nightly.md", "sh") if "PREFECT_API_URL" in block)
    shell(start)
    eventually(lambda: listens(server.port))
    worker = shell(deploy)
    eventually(lambda: worker.poll() is not None or server.deployments().keys() == NAMES)
    assert worker.poll() is None, worker.log.read_text()

    client = clean | {"PREFECT_API_URL": f"{server.address}/api", "PREFECT_API_AUTH_STRING": server.password}
    (recipe,) = blocks("docs/nightly.md", "python")
    subprocess.run([sys.executable, "-c", recipe], env=client | {"WEBHOOK_URL": address}, check=True)
    assert server.trigger("dry-run")["state"]["type"] == "FAILED"  # which is not sent
    subprocess.run(["prefect", "deployment", "run", "rescore/nightly"], env=client, check=True, capture_output=True)
    (text,) = eventually(lambda: texts)
    assert text.startswith("Finished with errors. 2 results: 1 scored, 1 blocked.")
    assert f"{name} scores 75.00" in text

    eventually(lambda: server.last_run()["state"]["type"] == "FAILED")
    image = lab.data / "download/refcoco/3.png"
    image.unlink()
    os.mkfifo(image)
    run = server.submit("nightly")

    def states():
        return {task["state_type"] for task in server.of_run("task_runs", run)}

    eventually(lambda: "to score" in server.logs(run) and "RUNNING" in states())
    psutil.Process(int(server.of_run("flow_runs", run)[0]["labels"]["vlm-rescore/process"].split(":")[1])).kill()
    eventually(lambda: len(texts) == 2, 60)
    assert texts[1].startswith("The nightly batch crashed.")
    eventually(lambda: states() <= {"COMPLETED", "CRASHED"}, 60)
