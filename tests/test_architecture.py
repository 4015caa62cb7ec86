import ast
import subprocess
import sys

from conftest import REPOSITORY

import vlm_rescore
from vlm_rescore.scoring.benchmarks import BENCHMARKS

LAYERS = ["errors", "records", "storage", "scoring", "tasks", "reports", "flows", "deployments", "demo", "cli"]
PACKAGE = REPOSITORY / "src/vlm_rescore"
TREES = {
    path.relative_to(PACKAGE).as_posix().removesuffix(".py"): ast.parse(path.read_text())
    for layer in LAYERS
    for path in [*PACKAGE.glob(f"{layer}.py"), *(PACKAGE / layer).rglob("*.py")]
}


def importers(prefix):
    def names(node):
        return [f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name for each in node.names]

    return {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        and any(f"{name}.".startswith(f"{prefix}.") for name in names(node))
    }


def test_imports_point_down():
    assert {module.partition("/")[0] for module in TREES} == set(LAYERS)
    for height, layer in enumerate(LAYERS):
        assert {module.partition("/")[0] for module in importers(f"vlm_rescore.{layer}")} <= set(LAYERS[height:])


def test_scoring_is_pure():
    assert all("/benchmarks/" in module for module in importers("vlm_rescore.storage") if module.startswith("scoring"))
    for writer in ("writes", "store"):
        assert not [module for module in importers(f"vlm_rescore.storage.{writer}") if module.startswith("scoring")]


def test_heavy_libraries_stay_where_they_belong():
    assert importers("torch") == {"scoring/benchmarks/arctic/sequences"}
    assert all(module.startswith(("flows/prefect_", "deployments/")) for module in importers("prefect"))
    probe = (
        "import sys, vlm_rescore.cli; light = set(sys.modules)\n"
        "import vlm_rescore.cli.commands, vlm_rescore.cli.batch_commands, vlm_rescore.flows.worker\n"
        "print(light & {'numpy', 'polars', 'pydantic'}, set(sys.modules) & {'prefect', 'torch', 'scipy', 'dask'})"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set() set()\n"


def test_nothing_outside_the_benchmarks_branches_on_their_names():
    texts = {
        node.value
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and "/benchmarks/" not in module
    }
    assert not texts & set(BENCHMARKS)


def test_the_public_names():
    assert vlm_rescore.__all__ == ["Refusal", "__version__", "write_image_transform"]
