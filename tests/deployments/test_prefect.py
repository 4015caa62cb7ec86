"""A real server, worker, scheduler and browser. `vlm-rescore serve` provides the one server that they share."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from markdown_it import MarkdownIt

from conftest import REPOSITORY, S3_KEY, S3_SECRET, eventually, free_port, listens
from lab import Lab, accuracy, cli, cli_process, snapshot
from served import NAMES, Served

pytestmark = pytest.mark.slow
HOSTILE = "<script>alert(1)<script> [bold]a|b_c_ **%"
OVERFLOWING = "[...document.querySelectorAll('li, pre')].filter(each => each.scrollWidth > each.clientWidth + 1).length"
PROXY = f"http://127.0.0.1:{free_port()}"
"""Nothing listens there, so a request that went through it would fail."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("served"))
    lab.add("padded")
    lab.add(HOSTILE, "resize-naive", answers_in="letterbox")
    lab.add("lost", None)
    served = Served(lab, "lab:secret", http_proxy=PROXY)
    served.command += ["--workers", "2"]
    try:
        served.start()
        family = psutil.Process(served.process.pid).children(recursive=True)
        bound = {each.laddr.ip for child in family for each in child.net_connections() if each.status == "LISTEN"}
        assert bound == {"127.0.0.1"}
        yield served
    finally:
        served.stop()
    assert not listens(served.port)


def test_an_idle_server_leaves_its_core_alone(server):
    family = psutil.Process(server.process.pid).children(recursive=True)
    (process,) = (each for each in family if "vlm_rescore.deployments.server_app" in each.cmdline()[:4])
    eventually(lambda: process.cpu_percent(2) < 20, seconds=60)


def test_serve_runs_the_nightly_batch_and_the_ui_says_what_happened(server, browser):
    run = server.trigger("nightly")
    assert run["state"]["type"] == "FAILED"
    message = run["state"]["message"]
    assert message.startswith("Blocked: missing config for lost (refcoco-full). Restore the run's config")
    assert "\n" not in message and "3 results: 2 scored, 1 blocked. 1 suspect." in message
    assert (run["name"][:11], sorted(run["tags"])) == ("Rescore, 20", ["nightly", "rescore"])
    assert (server.lab.store / "report.html").exists()
    artifacts = server.artifacts(run)
    assert artifacts.keys() == {"plan", "progress", "summary", "details", "report"}
    assert "Restore the run's config" in artifacts["summary"]
    command = [token.content for token in MarkdownIt().parse(artifacts["summary"]) if token.type == "code_block"][-1]
    assert max(map(len, command.splitlines())) < 70
    typed = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
    assert typed == shlex.split(server.lab.audit()[HOSTILE]["suggestion"])

    def graph():
        tasks = {task["id"]: task for task in server.of_run("task_runs", run)}
        inputs = {t["name"]: [e["id"] for each in t["task_inputs"].values() for e in each] for t in tasks.values()}
        if len(tasks) == 11 and all(task["end_time"] for task in tasks.values()):
            return {t["name"]: (t["state"], {tasks[key]["name"] for key in inputs[t["name"]]}) for t in tasks.values()}
        return None

    tasks = eventually(graph)
    rescoring = {name for name in tasks if name.startswith("Rescore ")}
    assert {name: after for name, (_, after) in tasks.items()} == {
        "Open the store": set(),
        "Discover results": {"Open the store"},
        "Plan the work": {"Open the store", "Discover results"},
        "Build metadata": {"Plan the work"},
        "Backfill transforms": {"Plan the work"},
        "Make the jobs": {"Plan the work", "Build metadata", "Backfill transforms"},
        **{name: {"Make the jobs"} for name in rescoring},
        "Record in the store": {"Make the jobs", *rescoring},
        "Write the report": {"Record in the store"},
    }
    (failed,) = (state["message"] for state, _ in tasks.values() if state["type"] != "COMPLETED")
    assert failed.startswith("lost (refcoco-full) is blocked: missing config. Restore the run's config")
    logs = eventually(lambda: "Blocked: missing config for lost" in (said := server.logs(run)) and said)
    assert "Remedy: Restore the run's config" in logs
    assert not re.search("Traceback|ResultsStopped|NoneType", logs + server.log.read_text())

    report = server.address + artifacts["report"].partition("](")[2].rstrip(")")
    assert httpx.get(report).status_code == 401
    assert "Rescoring report" in httpx.get(report, auth=server.login).text
    for other in ("../server.log", "%2e%2e/server.log", ""):
        assert "starting on port" not in httpx.get(f"{server.address}/reports/{other}", auth=server.login).text
    assert "starting on port" in (server.lab.root / "home/vlm-rescore/server.log").read_text()

    page, dialogs = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("dialog", lambda dialog: dialogs.append(dialog.message))
    page.route(lambda url: not url.startswith(server.address), lambda route: route.abort())
    page.add_init_script(f"localStorage.setItem('prefect-password', btoa('{server.password}'))")
    ids = {each["key"]: each["id"] for each in server.of_run("artifacts", run)}
    for ui in (server.address, f"{server.address}/v2"):
        page.goto(f"{ui}/artifacts/artifact/{ids['summary']}")
        box = page.get_by_text("Reported scores:").filter(visible=True).first.bounding_box()
        assert box["y"] + box["height"] < 720
        details = page.get_by_role("link", name="All details").first.evaluate("link => link.href")
        assert details == f"{ui}/artifacts/artifact/{ids['details']}"
        page.goto(details)
        page.get_by_text(f"Suspect: {HOSTILE} (refcoco-full)").filter(visible=True).first.wait_for()
        assert page.evaluate(OVERFLOWING) == 0
    assert dialogs == []

    page, errors = browser.new_page(http_credentials=dict(zip(("username", "password"), server.login, strict=True))), []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(report)  # in the sandbox that the server puts it in
    page.get_by_role("button", name="Go to the runs").click()
    page.get_by_role("link", name="padded", exact=True).last.click()
    page.get_by_text("no other decoding fits better").filter(visible=True).first.wait_for()
    assert errors == []


def test_try_one_shows_its_scores_and_what_changed(server):
    server.lab.run()
    server.lab.add("padded", right=30)
    run = server.trigger("try-one", try_one=" padded ")
    assert run["tags"] == ["try-one"]
    assert "padded went from 75.00 to 25.00 (-50.00)" in server.artifacts(run)["summary"]
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        server.submit("try-one")
    misspelt = server.trigger("try-one", try_one="paded")
    assert "The nearest names are: padded" in misspelt["state"]["message"]
    eventually(lambda: sorted(t["state_type"] for t in server.of_run("task_runs", misspelt)) == ["COMPLETED", "FAILED"])


def test_the_form_describes_every_parameter(server):
    for name, deployment in server.deployments().items():
        (model,) = deployment["parameter_openapi_schema"]["definitions"].values()
        assert all(field["description"] for field in model["properties"].values())
        assert model.get("required", []) == ["try_one"] * (name == "try-one")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("try-one", {"try_one": "  "}, "The field “Run” is blank."),
        ("dry-run", {"try_one": ""}, "The field “Try one” is blank."),
        ("build-metadata", {"dataset_root": ""}, "Give the field “Dataset root”"),
    ],
)
def test_a_mistake_in_a_form_is_reported_with_the_fields_title(server, name, changes, message):
    run = server.trigger(name, **changes)
    assert (run["state"]["type"], run["state"]["message"][: len(message)]) == ("FAILED", message)
    assert message in server.artifacts(run)["summary"]
    assert "Traceback" not in eventually(lambda: "Finished in state" in (said := server.logs(run)) and said)


def test_a_retry_reports_the_new_results_of_the_failed_try_but_not_its_errors(server, lab):
    lab.add("sound")
    (lab.add("broken", right=60) / "results+rank-0.json").unlink()
    run = server.trigger("nightly", runs_root=[str(lab.runs)], dataset_root=str(lab.data))
    assert (run["state"]["type"], run["parameters"]["parameters"]["workers"]) == ("FAILED", 2)
    assert "sound scores 75.00" in server.artifacts(run)["summary"]

    def retry(**changes):
        tries = server.of_run("flow_runs", run)[0]["run_count"]
        server.request(
            "PATCH", f"flow_runs/{run['id']}", parameters={"parameters": run["parameters"]["parameters"] | changes}
        )
        server.post(f"flow_runs/{run['id']}/set_state", state={"type": "SCHEDULED", "name": "AwaitingRetry"})
        eventually(
            lambda: (
                server.of_run("flow_runs", run)[0]["run_count"] > tries and server.state(run) in ("COMPLETED", "FAILED")
            )
        )
        (summary,) = (each["data"] for each in server.of_run("artifacts", run) if each["key"] == "summary")
        return summary

    assert "sound scores 75.00" in retry(metrics_suffix="old")  # which is refused before it has a summary
    lab.add("broken", right=60)
    summary = retry()
    assert server.state(run) == "COMPLETED"
    assert ("sound scores 75.00" in summary, "broken scores 50.00" in summary, "Blocked" in summary) == (
        True,
        True,
        False,
    )
    assert "None since the last batch" in lab.run()


def test_a_remedy_names_a_field_of_the_form(server, lab):
    lab.add("run")
    run = server.trigger("dry-run", runs_root=[str(lab.runs)], dataset_root="")
    assert sorted(run["tags"]) == ["dry-run", "rescore"]
    assert all(
        "Give the field “Dataset root”" in text for text in (server.artifacts(run)["summary"], run["state"]["message"])
    )


def test_task_runs_end_when_their_process_is_killed(server, lab, background):
    lab.add("run")
    image = lab.data / "download/refcoco/3.png"
    image.unlink()
    os.mkfifo(image)

    def states(run):
        return {task["state_type"] for task in server.of_run("task_runs", run)}

    def kill(run):
        eventually(lambda: "to score" in server.logs(run) and "RUNNING" in states(run))
        psutil.Process(int(server.of_run("flow_runs", run)[0]["labels"]["vlm-rescore/process"].split(":")[1])).kill()

    earlier = server.submit("nightly", runs_root=[str(lab.runs)], dataset_root=str(lab.data))
    kill(earlier)
    eventually(lambda: server.state(earlier) == "CRASHED" and states(earlier) <= {"COMPLETED", "CRASHED"}, 60)
    assert server.artifacts(earlier)["summary"].startswith("**Crashed.**")

    background("vlm-rescore", "run", *lab.roots, env=server.environment)
    run = eventually(lambda: (last := server.last_run())["id"] != earlier["id"] and last)
    kill(run)
    server.trigger("backfill")
    assert (server.state(run), states(run)) == ("CRASHED", {"COMPLETED", "CRASHED"})
    assert server.artifacts(run)["summary"].startswith("**Crashed.** The flow run's process was killed")


def test_submissions_at_once_get_no_503(server):
    path, later = f"deployments/{server.deployments()['dry-run']['id']}/create_flow_run", "2099-01-01T00:00:00Z"
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": later}}
    with ThreadPoolExecutor(8) as threads:
        assert len({run["id"] for run in threads.map(lambda _: server.post(path, state=state), range(32))}) == 32


def test_a_second_serve_leaves_the_first_alone(server):
    done = cli_process(*server.command[1:], env=server.own_environment)
    assert (done.code, f"with its UI at {server.address}" in done) == (1, True)
    assert not server.deployments()["nightly"]["paused"]


def test_a_wrong_password_is_named(server, lab):
    lab.add("run")
    done = cli_process(
        "run", *lab.roots, env=server.environment | {"PREFECT_API_AUTH_STRING": "a:b", "http_proxy": PROXY}
    )
    assert (done.code, "Set PREFECT_API_AUTH_STRING" in done) == (1, True)


def test_the_command_line_makes_flow_runs_on_a_configured_server(server, lab):
    folder = lab.add("run")
    os.truncate(folder / "results+rank-0.json", 9)
    before = snapshot(lab.root, times=True)
    assert cli_process("run", *lab.roots, "--dry-run", "--try-one", "run", env=server.environment).code == 1
    run = server.last_run()
    assert re.match(r"Rescore run \(dry run\), ", run["name"])
    assert run["state"]["type"] == "FAILED"
    assert "1 blocked" in server.artifacts(run)["plan"]
    assert snapshot(lab.root, times=True) == before
    assert cli_process("backfill", "--runs-root", lab.runs, env=server.environment).code == 0
    assert server.last_run()["name"].startswith("Backfill")
    assert (folder / "image_transform.json").exists()


def test_a_server_that_is_down_is_named(lab):
    lab.add("run")
    done = cli_process("run", *lab.roots, env=os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"})
    assert done.code == 1
    assert "--no-prefect" in done


def test_credentials_never_reach_the_server(server, lab, s3):
    lab.add("lost", None)
    s3.put(str(lab.runs), "lab/runs", recursive=True)
    url = f"s3://{S3_KEY}:{S3_SECRET}@lab/runs?endpoint_url={s3.endpoint_url}"
    done = cli_process("run", "--runs-root", url, "--dataset-root", lab.data, env=server.environment)
    assert "s3://lab/runs/lost" in done
    run = server.last_run()
    kept = (
        json.dumps([run, server.logs(run), server.artifacts(run), server.of_run("task_runs", run)])
        + done.out
        + done.err
    )
    assert run["parameters"]["parameters"]["runs_root"] == ["s3://lab/runs"]
    assert S3_KEY not in kept
    assert S3_SECRET not in kept
    assert cli("serve", "--runs-root", url, "--dataset-root", lab.data).code == 2


def test_prefect_yaml_on_a_process_worker(server, lab, background):
    """Last, because it replaces the served deployments with a work pool's."""
    folder, served = lab.add("run"), server.deployments()
    for deployment in served.values():
        server.request("DELETE", f"deployments/{deployment['id']}")
    environment = server.environment | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    worker = background(
        sys.executable,
        "-m",
        "prefect",
        "worker",
        "start",
        "--pool",
        "vlm-rescore",
        "--type",
        "process",
        env=environment,
        cwd=lab.root,
    )
    eventually(lambda: server.post("work_pools/filter"))
    shutil.copy(REPOSITORY / "prefect.yaml", lab.root)
    roots = {"VLM_RESCORE_RUNS_ROOT": str(lab.runs), "VLM_RESCORE_DATASET_ROOT": str(lab.data)}
    subprocess.run(
        ["prefect", "--no-prompt", "deploy", "--all"],
        env=environment | roots,
        cwd=lab.root,
        check=True,
        capture_output=True,
    )

    deployed = server.deployments()
    assert deployed.keys() == NAMES
    for name, deployment in deployed.items():
        assert all(deployment[key] == served[name][key] for key in ("entrypoint", "description", "concurrency_options"))
        assert deployment["parameters"]["parameters"].keys() == served[name]["parameters"]["parameters"].keys() - {
            "workers"
        }
    nightly = deployed["nightly"]
    assert nightly["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    assert (nightly["global_concurrency_limit"]["limit"], nightly["concurrency_options"]["collision_strategy"]) == (
        1,
        "CANCEL_NEW",
    )

    run = server.trigger("nightly")
    assert (run["state"]["type"], run["state"]["message"]) == ("COMPLETED", "1 result: 1 scored.")
    assert "75.00" in server.artifacts(run)["summary"]
    assert accuracy(folder) == 0.75
    assert str(lab.store / "reports") in server.artifacts(run)["report"]

    # The server itself must notice a run that dies, since none of our code runs while its slot is held.
    (watchdog,) = server.post("automations/filter")
    changed = {key: watchdog[key] for key in ("name", "trigger", "actions")}
    changed["trigger"]["within"] = 10
    server.request("PUT", f"automations/{watchdog['id']}", **changed)
    image = lab.data / "download/refcoco/3.png"
    image.unlink()
    os.mkfifo(image)
    run = server.submit("nightly")
    eventually(lambda: "to score" in server.logs(run))
    for process in [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]:
        process.kill()
    eventually(lambda: server.state(run) == "CRASHED")
    assert server.deployments()["nightly"]["global_concurrency_limit"]["active_slots"] == 0
