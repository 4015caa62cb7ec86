import ast
import shutil
import subprocess
import sys

import vlm_rescore
from conftest import REPOSITORY
from lab import put
from vlm_rescore.benchmarks.registry import BENCHMARKS

PACKAGE = REPOSITORY / "src/vlm_rescore"
TREES = {
    path.relative_to(PACKAGE).as_posix().removesuffix(".py"): ast.parse(path.read_text())
    for entry in PACKAGE.iterdir()
    for path in ([entry] if entry.suffix == ".py" else entry.rglob("*.py"))
}


IMPORTS = {
    (module, f"{node.module}.{each.name}." if isinstance(node, ast.ImportFrom) else f"{each.name}.")
    for module, tree in TREES.items()
    for node in ast.walk(tree)
    if isinstance(node, ast.Import | ast.ImportFrom)
    for each in node.names
}


def importers(prefix):
    return {module for module, name in IMPORTS if name.startswith(f"{prefix}.")}


def test_heavy_libraries_stay_where_they_belong():
    assert importers("torch") == {"benchmarks/arctic/sequences"}
    assert all(
        module.startswith(("flows/prefect_", "flows/recovery", "deployments/")) for module in importers("prefect")
    )
    probe = (
        "import sys, vlm_rescore.cli; light = set(sys.modules)\n"
        "from vlm_rescore.cli import batch_commands, file_commands, store_commands\n"
        "import vlm_rescore.flows.workers.process\n"
        "print(light & {'numpy', 'polars', 'pydantic'}, set(sys.modules) & {'prefect', 'torch', 'scipy', 'dask'})"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set() set()\n"


def test_a_batch_does_not_import_what_only_other_commands_need():
    modules = ["PIL", "matplotlib", "yaml", "vlm_rescore.api.tables", "vlm_rescore.api.store_view"]
    probe = f"import sys, vlm_rescore.cli.batch_commands; print([name for name in {modules} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "[]\n"


def test_nothing_outside_the_benchmarks_branches_on_their_names():
    texts = {
        node.value
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
        and not module.startswith(("benchmarks/", "harnesses/", "datasets/", "storage/migration"))
        and module != "tasks/metrics_keys"  # This only describes each benchmark's keys, for the reference.
        and not module.endswith(("_kind", "grounding/grader"))
    }
    assert not texts & set(BENCHMARKS)


def test_the_public_names():
    released = ["Refusal", "__version__", "open_store", "run", "score", "write_image_transform"]
    assert vlm_rescore.__all__ == ["Grader", *released]


def test_a_checkout_whose_links_became_files_is_not_built(tmp_path):
    shutil.copy(REPOSITORY / "setup.py", tmp_path)
    for name in ("flows", "tasks", "storage", "deployments"):
        put(tmp_path / "src/vlm_rescore" / name, f"../../{name}".encode())
    done = subprocess.run([sys.executable, "setup.py", "--version"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "must be symbolic links" in done.stderr
