"""The Python API's options and errors."""

import pickle
import subprocess
import sys

import pytest

import vlm_rescore
from lab import get
from vlm_rescore.api.scoring import with_ground_truth
from vlm_rescore.benchmarks.evaluation import evaluate
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.benchmarks.scored import FrameUnknown
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, ResultsStopped, UsageError
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.tree import Tree


@pytest.fixture
def store(lab):
    for frame, rights in {"letterbox": (100, 104), "resize-naive": (80, 84), "resize-crop": (60, 66)}.items():
        for right in rights:
            lab.add(f"{frame}-{right}", frame, right=right)
    lab.run()
    return vlm_rescore.open_store(lab.store)


def test_a_misspelt_option_is_an_error(lab):
    with pytest.raises(TypeError, match="anwsers"):
        vlm_rescore.score("refcoco", lab.add("run"), truth=lab.data, anwsers="llava")
    with pytest.raises(TypeError, match="forse"):
        vlm_rescore.run(lab.runs, forse=True)


def test_top_and_batches(store):
    assert [store.examples("letterbox-100", top=top).height for top in (0, 7)] == [120, 7]
    by_frame = {"by": "frame", "baseline": "resize-naive"}
    assert set(store.compare(**by_frame)["group"]) == {"letterbox", "resize-crop"}
    assert set(store.compare(**by_frame, top=1)["group"]) == {"letterbox"}
    with pytest.raises(UsageError):
        store.compare(**by_frame, batches=("previous", "latest"))


def test_every_refusal_can_be_pickled(lab):
    benchmark, tree = BENCHMARKS["refcoco"], Tree()
    result = benchmark.given(locate(str(lab.add("run", None))), tree)
    with pytest.raises(FrameUnknown) as unknown:
        evaluate(benchmark, with_ground_truth(benchmark, result, locate(str(lab.metadata().parent)), tree))
    plain = Refusal(Cause.NO_ROWS, "file", "detail", "remedy")
    for refusal in (unknown.value, plain, UsageError("wrong"), ResultsStopped("1 blocked", [])):
        copy = pickle.loads(pickle.dumps(refusal))
        assert (type(copy), copy.cause, str(copy)) == (type(refusal), refusal.cause, str(refusal))
    assert pickle.loads(pickle.dumps(unknown.value)).findings == unknown.value.findings


def test_writing_a_transform_imports_neither_numpy_nor_polars(tmp_path):
    probe = (
        "import sys, vlm_rescore; vlm_rescore.write_image_transform(sys.argv[1], 'letterbox', (336, 336))\n"
        "print(sorted({'numpy', 'polars'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", probe, tmp_path], text=True) == "[]\n"
    assert get(tmp_path / "image_transform.json")["policy"] == "letterbox"


def test_the_api_is_quiet_and_refuses(lab, capfd):
    lab.add("run")
    assert [outcome.state for outcome in vlm_rescore.run(lab.runs, lab.data, no_prefect=True)] == ["scored"]
    store = vlm_rescore.open_store(lab.store)
    for call in (
        lambda: vlm_rescore.open_store(lab.root / "nowhere"),
        lambda: vlm_rescore.score("nothing", lab.runs),
        lambda: vlm_rescore.run(lab.runs, workers=0),
        lambda: store.table(group_by="nothing"),
        lambda: store.examples("nobody"),
        lambda: store.compare(space="outer"),
    ):
        with pytest.raises(vlm_rescore.Refusal):
            call()
    assert capfd.readouterr() == ("", "")
