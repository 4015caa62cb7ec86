"""The package uses only Prefect's public API, so that it can allow every later release of Prefect 3."""

import ast
import re

import pytest

from conftest import REPOSITORY

PUBLIC = {
    "prefect": {"State", "allow_failure", "flow", "get_client", "get_run_logger", "runtime", "serve", "task"},
    "prefect.artifacts": {
        "create_link_artifact",
        "create_markdown_artifact",
        "create_progress_artifact",
        "update_progress_artifact",
    },
    "prefect.automations": {"Automation"},
    "prefect.cache_policies": {"NO_CACHE"},
    "prefect.client.orchestration": {"SyncPrefectClient"},
    "prefect.client.schemas": {"filters"},
    "prefect.client.schemas.actions": {"ArtifactCreate", "GlobalConcurrencyLimitUpdate"},
    "prefect.client.schemas.filters": {"ArtifactFilter", "ArtifactFilterFlowRunId"},
    "prefect.client.schemas.objects": {
        "Artifact",
        "ConcurrencyLimitConfig",
        "ConcurrencyLimitStrategy",
        "FlowRun",
        "StateType",
        "TERMINAL_STATES",
    },
    "prefect.deployments.runner": {"RunnerDeployment"},
    "prefect.events": {"emit_event"},
    "prefect.events.actions": {"ChangeFlowRunState"},
    "prefect.events.schemas.automations": {"EventTrigger", "Posture"},
    "prefect.exceptions": {"ObjectNotFound", "PrefectException", "PrefectHTTPStatusError"},
    "prefect.futures": {"PrefectFuture"},
    "prefect.server.api.server": {"create_app"},  # Prefect's REST API guide shows this one.
    "prefect.settings": {"PREFECT_API_AUTH_STRING", "PREFECT_API_URL", "get_current_settings", "temporary_settings"},
    "prefect.states": {"Cancelled", "Completed", "Crashed", "Failed"},
    "prefect.task_runners": {"ThreadPoolTaskRunner"},
    "prefect.types.entrypoint": {"EntrypointType"},
}
"""Add a name only if it is part of Prefect's client API, or its guides or SDK reference describe it."""


def private_uses(source):
    """Return the private names of Prefect that a module imports, reads or replaces."""
    nodes, uses, imports_prefect = list(ast.walk(ast.parse(source))), [], False
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "prefect":
            imports_prefect = True
            uses += [each.name for each in node.names if each.name not in PUBLIC.get(node.module, ())]
        elif isinstance(node, ast.Import):
            imports_prefect |= any(each.name == "prefect" for each in node.names)
            uses += [each.name for each in node.names if each.name.startswith("prefect.")]
        elif isinstance(node, ast.Constant) and re.match(r"PREFECT__|prefect\.(_|server\.)", str(node.value)):
            uses.append(node.value)
    for node in nodes:
        if imports_prefect and isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            owner = ast.unparse(node.value)
            is_private = node.attr.startswith("_") and not node.attr.endswith("__") and owner != "os"
            is_replaced = isinstance(node.ctx, ast.Store)
            if is_private or is_replaced or (owner == "prefect" and node.attr not in PUBLIC["prefect"]):
                uses.append(node.attr)
    return uses


def test_the_package_uses_no_private_name():
    folders = ("src", "flows", "tasks", "deployments")
    files = [file for folder in folders for file in (REPOSITORY / folder).rglob("*.py")]
    assert REPOSITORY / "deployments/server.py" in files
    assert {file.name: uses for file in files if (uses := private_uses(file.read_text()))} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from prefect.events.worker import EventsWorker", "EventsWorker"),
        ("from prefect.server.database import provide_database_interface", "provide_database_interface"),
        ("import prefect._internal.concurrency", "prefect._internal.concurrency"),
        ("import prefect; prefect.runner.Runner()", "runner"),
        ("from prefect import get_client; get_client()._client", "_client"),
        ("import prefect; runner.handle_sigterm = stop", "handle_sigterm"),
        ("os.environ['PREFECT__SERVER_FINAL'] = '1'", "PREFECT__SERVER_FINAL"),
    ],
)
def test_a_private_use_is_noticed(source, name):
    assert private_uses(source) == [name]
