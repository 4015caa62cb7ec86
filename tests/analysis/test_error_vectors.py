"""The per-image sums from which the report computes the standard error of a paired difference."""

from vlm_rescore.analysis.error_vectors import read_vectors
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store.store import Store


def test_results_on_one_ground_truth_may_ask_for_different_metrics(lab):
    lab.add("first", right=30)
    lab.add("second", right=90)
    lab.run()
    store = Store(locate(str(lab.store)))
    first, second = store.latest().values()
    scores = [score for score in store.scores([second.score_id], "official") if score.metric == "accuracy__RefCOCO"]
    vectors = read_vectors(store, [(first, []), (second, scores)])
    assert [int(vector.entries.sum()) for vector in vectors.values()] == [45]  # RefCOCO is half of the examples.
