import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import Mean, Metric, estimate

ACCURACY = [Metric("accuracy", [Mean("hit")])]


def correlated(rng, images, new, old):
    """Two models whose skill varies by image, partly alike. Their true accuracies are `new` and `old`."""
    cluster = np.repeat(np.arange(images), rng.integers(1, 20, images))
    shared, columns = rng.uniform(-0.15, 0.15, images), {}
    for name, level in (("hit", new), ("old_hit", old)):
        columns[name] = rng.random(len(cluster)) < (level + shared + rng.uniform(-0.15, 0.15, images))[cluster]
    return pl.DataFrame({"cluster": cluster, **columns}).with_columns(subset=pl.lit("all"))


def column(estimates, name):
    return np.array([getattr(each, name) for each in estimates], float)


def test_the_clustered_error_and_test_agree_with_statsmodels():
    rows = correlated(np.random.default_rng(0), 40, 0.65, 0.55)
    (ours,) = estimate(rows, ACCURACY)
    new, old = (rows[name].to_numpy().astype(float) for name in ("hit", "old_hit"))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": rows["cluster"].to_numpy()}, "use_t": True}
    level, change = (sm.OLS(values, np.ones(len(new))).fit(**options) for values in (new, new - old))
    assert (ours.se, ours.delta_se) == pytest.approx((level.bse[0], change.bse[0]))
    delta, error, clusters = np.array([[ours.new - ours.old], [ours.delta_se], [ours.clusters]])
    assert statistics.p_values(delta, error, clusters) == pytest.approx(change.pvalues)
    assert delta + statistics.margins(error, clusters) == pytest.approx(change.conf_int()[0, 1])
    assert (ours.gained, ours.lost) == ((new > old).sum(), (new < old).sum())


@pytest.mark.parametrize(("images", "old"), [(60, 0.65), (300, 0.65), (300, 0.5)])
def test_intervals_cover_and_equal_models_are_rarely_called_different(images, old):
    rng = np.random.default_rng(images)
    trials = [estimate(correlated(rng, images, 0.65, old), ACCURACY)[0] for _ in range(1000)]
    new, clusters, errors = column(trials, "new"), column(trials, "clusters"), column(trials, "delta_se")
    delta = new - column(trials, "old")
    level = np.mean(abs(new - 0.65) <= statistics.margins(column(trials, "se"), clusters))
    change = np.mean(abs(delta - (0.65 - old)) <= statistics.margins(errors, clusters))
    different = np.mean(statistics.p_values(delta, errors, clusters) < 0.05)
    print(level, change, different)
    assert 0.93 <= level <= 0.97
    assert 0.93 <= change <= 0.97
    assert different <= 0.07 if old == 0.65 else different > 0.9


def test_a_metric_that_is_not_a_mean_gets_the_error_that_a_bootstrap_gives():
    rng = np.random.default_rng(1)
    tried = rng.integers(5, 20, 400)
    matched = rng.binomial(tried, 0.4)
    rows = pl.DataFrame({"cluster": np.arange(400), "subset": "all", "matched": matched, "tried": tried})
    (ours,) = estimate(rows, [Metric("root", [Mean("matched"), Mean("tried")], lambda m: (m[0] / m[1]) ** 0.5)])
    draws = rng.integers(400, size=(4000, 400))
    assert ours.new == pytest.approx((matched.sum() / tried.sum()) ** 0.5)
    assert ours.se == pytest.approx(np.std((matched[draws].sum(1) / tried[draws].sum(1)) ** 0.5), rel=0.05)


def test_holm_agrees_with_statsmodels_and_leaves_out_what_is_undefined():
    p = np.random.default_rng(2).random(30) ** 4
    corrected = statistics.holm(np.insert(p, 3, np.nan))
    assert np.isnan(corrected[3])
    assert np.delete(corrected, 3) == pytest.approx(multipletests(p, method="holm")[1])


def test_three_examples_that_all_flip_prove_little():
    assert statistics.p_values(np.array([1.0]), np.array([0.0]), np.array([3.0])) == pytest.approx(0.25)
