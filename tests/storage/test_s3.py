import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from conftest import S3_KEY, S3_SECRET, need_module
from lab import cli, cli_process, get
from vlm_rescore.storage.credentials import scrub, split_url
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.writes import write


@pytest.mark.slow
def test_runs_datasets_and_store_on_s3(lab, s3):
    folders = [lab.add(name) for name in ("a+b [é] #1", "plain", "third")]
    lab.add("lost", None)
    for path in [*lab.runs.rglob("*"), *lab.data.rglob("*")]:
        if path.is_file():
            s3.pipe_file(f"lab/{path.relative_to(lab.root)}", path.read_bytes())
    environment = os.environ | {"FSSPEC_S3_ENDPOINT_URL": s3.endpoint_url, "AWS_ENDPOINT_URL": s3.endpoint_url}
    runs, data = (f"s3://{S3_KEY}:{S3_SECRET}@lab/{name}" for name in ("runs", "data"))
    output = [
        cli_process("run", "--runs-root", runs, "--dataset-root", data, "--no-prefect", "--workers", 2, env=environment)
        for _ in range(2)
    ]
    assert "3 scored, 1 blocked" in output[0]
    assert "3 current, 1 blocked" in output[1]
    assert "s3://lab/runs/lost" in output[1]

    lab.run()
    for folder in folders:
        for name in ("metrics_v2.json", "image_transform.json"):
            assert s3.cat_file(f"lab/{folder.relative_to(lab.root)}/{name}") == (folder / name).read_bytes()
    assert get(folders[0] / "metrics_v2.json")["summary"]["accuracy__RefCOCO"] == 0.75

    store = f"s3://lab/runs/.vlm-rescore?key={S3_KEY}&secret=dummy&endpoint_url={s3.endpoint_url}"
    output.append(cli("compare", "--store", store, "--format", "json"))
    assert [row["new"] for row in output[-1].json] == [row["new"] for row in lab.compare()]
    output.append(cli_process("compare", "--store", f"s3://{S3_KEY}:{S3_SECRET}@no-such-bucket/store", env=environment))
    assert output[-1].code == 2

    stored = [pl.read_parquet(s3.cat_file(path)).write_json() for path in s3.glob("lab/runs/.vlm-rescore/**/*.parquet")]
    for text in [*stored, *(done.out + done.err for done in output)]:
        assert S3_KEY not in text
        assert S3_SECRET not in text


def test_credentials_are_taken_out_of_urls_and_messages():
    assert split_url("s3://id:a/b%2Bc@bucket/x@y?token=t") == (
        "s3://bucket/x@y",
        {"key": "id", "secret": "a/b+c", "token": "t"},
    )
    assert split_url("s3://bucket/run@3") == ("s3://bucket/run@3", {})
    assert split_url("/runs/what?a=b") == ("/runs/what?a=b", {})
    options = {"client_kwargs": {"aws_secret_access_key": "hush"}, "region": "eu"}
    assert scrub("hush in eu at http://me:pw@host", options) == "*** in eu at http://***@host"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("status", "code", "times"),
    [(412, "PreconditionFailed", 0), (409, "ConditionalRequestConflict", 1), (501, "NotImplemented", 99)],
)
def test_an_exclusive_write_as_each_provider_answers_it(status, code, times, exists):
    need_module("s3fs")
    objects, refusals = {"/lab/file": b"theirs"} if exists else {}, [(status, code)] * times

    class Provider(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # or the client waits for a "100 Continue"

        def answer(self, status, code=None, body=b""):
            body = f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode() if code else body
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def do_PUT(self):
            data = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["If-None-Match"] and (refusals or self.path in objects):
                return self.answer(*(refusals.pop() if refusals else (412, "PreconditionFailed")))
            objects[self.path] = data
            return self.answer(200)

        def do_HEAD(self):
            self.answer(200 if self.path in objects else 404, body=objects.get(self.path, b""))

        def do_GET(self):
            self.answer(200, body=b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>")

    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        target = locate(f"s3://{S3_KEY}:dummy@lab/file?endpoint_url=http://127.0.0.1:{server.server_port}")
        was_written = write(target, b"ours", replace=False)
        server.shutdown()
    assert (was_written, objects["/lab/file"]) == (not exists, b"theirs" if exists else b"ours")
