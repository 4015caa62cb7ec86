"""The three batches, step by step. Each is the same with Prefect and without: only its runner differs."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.errors import Refusal, UsageError, count
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.flows.runner import Runner
from vlm_rescore.records import Batch, Outcome, Problem
from vlm_rescore.storage.location import Location, existing_folder, locate
from vlm_rescore.storage.store import DEFAULT_NAME, Store
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.backfill import backfill
from vlm_rescore.tasks.discover import discover
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.metadata import Dataset, build_metadata
from vlm_rescore.tasks.plan import Plan, Planner, draft, truth_place
from vlm_rescore.tasks.record import clear_leftovers, collect, record, vanished
from vlm_rescore.tasks.rescore import rescore


def store_of(parameters: RunParameters) -> Store:
    return Store(locate(parameters.store) if parameters.store else locate(parameters.runs_root[0]) / DEFAULT_NAME)


def roots_of(parameters: RunParameters) -> tuple[list[Location], Location]:
    runs = [existing_folder(url, "runs root") for url in parameters.runs_root]
    return runs, existing_folder(parameters.dataset_root, "dataset root")


def run_batch(parameters: RunParameters, runner: Runner) -> Batch:
    """Discover, plan, build metadata and backfill, rescore, record."""
    batch, time = _new_batch()
    roots, data = roots_of(parameters)
    store, dry_run = store_of(parameters), parameters.dry_run
    previous = store.latest() if store.exists() else {}

    avoid = [store.at, data / "datasets", data / "download"]
    survey = runner.step(
        "Discover results", lambda: discover(roots, only=parameters.try_one, avoid=avoid, known=previous.values())
    )
    planner = Planner(
        batch, time, survey.tree, data, store, previous, parameters.metrics_suffix, parameters.force, dry_run
    )
    plan = runner.step("Plan the work", lambda: planner.plan(survey.found))
    outcomes = plan.settled + vanished(survey, planner)
    runner.say(f"Found {count(len(survey.found), 'result')}; {len(plan.jobs):,} to score.")
    runner.planned(outcomes + [job.outcome for job in plan.jobs])
    runner.hire(len(plan.jobs))
    keeps = not dry_run and bool(outcomes or plan.jobs)
    if keeps:
        store.create()
        clear_leftovers(survey.tree)

    ready, done = _prepare(plan.jobs, planner, runner)
    outcomes += ready.settled + collect(_rescore(ready.jobs, runner), store if keeps else None)
    outcomes.sort(key=lambda outcome: outcome.identity)

    problems = list(survey.problems)
    try:
        if keeps:
            runner.step("Record in the store", lambda: record(store, outcomes))
        if keeps and parameters.report:
            done.append(runner.step("Write the report", lambda: _report(store)))
    except Refusal as refusal:
        problems.append(Problem.of(refusal))
    return Batch(
        id=batch,
        dry_run=dry_run,
        outcomes=tuple(outcomes),
        done=tuple(done),
        notices=tuple(survey.notices),
        problems=tuple(problems),
    )


def _prepare(jobs: Sequence[Job], planner: Planner, runner: Runner) -> tuple[Plan, list[str]]:
    """Build each dataset's metadata and each result's transform, and complete the jobs with them."""
    needed = {job.found.benchmark_name for job in jobs}
    names = [name for name, benchmark in BENCHMARKS.items() if name in needed and benchmark.overrides("derive")]
    datasets = [Dataset(name, truth_place(planner.dataset_root, name), "v2", planner.dry_run) for name in names]
    fill = partial(backfill, [job.found for job in jobs], planner.tree, planner.dry_run)
    with ThreadPoolExecutor(1) as meanwhile:  # neither step needs the other
        filling = meanwhile.submit(copy_context().run, runner.step, "Backfill transforms", fill)
        built = {each.benchmark: answer for each, answer in runner.spread("Build metadata", build_metadata, datasets)}
    filled = filling.result()
    for dataset in datasets:
        planner.tree.forget(dataset.place)
    items: list[Job | Outcome] = []
    for job, framing in zip(jobs, filled.framings, strict=True):
        try:
            if isinstance(metadata := built.get(job.found.benchmark_name), Refusal):
                raise metadata
            if isinstance(framing, Refusal):
                raise framing
            items.append(replace(planner.with_inputs(job), framing=framing))
        except Refusal as refusal:
            items.append(job.outcome.refused(refusal))
    written = [answer for answer in built.values() if isinstance(answer, str)]
    return Plan.of(items), sorted(written) + filled.summary(planner.dry_run)


def _rescore(jobs: Sequence[Job], runner: Runner) -> Iterator[Outcome]:
    for done, (job, answer) in enumerate(runner.spread("Rescore", rescore, jobs), 1):
        runner.advance(done, len(jobs))
        yield job.outcome.refused(answer) if isinstance(answer, Refusal) else answer


def _report(store: Store) -> str:
    from vlm_rescore.reports.page import render_report  # Jinja and Pillow are needed by no other step

    store.put("report.html", render_report(store).encode())
    return f"Wrote {store.at / 'report.html'}"


def backfill_batch(parameters: BackfillParameters, runner: Runner) -> Batch:
    batch, time = _new_batch()
    roots = [existing_folder(url, "runs root") for url in parameters.runs_root]
    survey = runner.step("Discover results", lambda: discover(roots))
    framed = [found for found in survey.found if found.benchmark.framed]
    wanted = set(parameters.datasets)
    results = [found for found in framed if not wanted or wanted & {found.result.dataset, found.benchmark_name}]
    if framed and not results:
        there = ", ".join(sorted({found.result.dataset for found in framed}))
        raise UsageError(f"--datasets: no result is of {', '.join(parameters.datasets)}. The tree has {there}.")
    if not parameters.dry_run:
        clear_leftovers(survey.tree)
    filled = runner.step("Backfill transforms", lambda: backfill(results, survey.tree, parameters.dry_run))
    outcomes = []
    for found, framing in zip(results, filled.framings, strict=True):
        outcome = draft(found, batch, time)
        if isinstance(framing, Refusal):
            outcomes.append(outcome.refused(framing))
        elif framing.unknown:
            outcomes.append(outcome.refused(framing.unknown))
        else:
            outcomes.append(outcome.but(state="framed", warnings=framing.warnings))
    done = [*filled.written, *(filled.summary(parameters.dry_run) or ["No transform needed writing"])]
    return Batch(
        id=batch,
        dry_run=parameters.dry_run,
        outcomes=tuple(outcomes),
        done=tuple(done),
        notices=tuple(survey.notices),
        problems=tuple(survey.problems),
    )


def metadata_batch(parameters: MetadataParameters, runner: Runner) -> Batch:
    data, tree = existing_folder(parameters.dataset_root, "dataset root"), Tree()
    able = [name for name, benchmark in BENCHMARKS.items() if benchmark.overrides("derive")]
    if unknown := [name for name in parameters.datasets if name not in able]:
        raise UsageError(f"--datasets: {', '.join(unknown)} is not one of {', '.join(able)}.")
    present = [name for name in able if tree[truth_place(data, name)].files]
    if not parameters.dry_run:
        clear_leftovers(tree)
    names = parameters.datasets or present or able
    datasets = [Dataset(name, truth_place(data, name), parameters.suffix, parameters.dry_run) for name in names]
    answers = sorted(runner.spread("Build metadata", build_metadata, datasets), key=lambda pair: pair[0].benchmark)
    return Batch(
        id=_new_batch()[0],
        dry_run=parameters.dry_run,
        done=tuple(
            answer or f"{dataset} is built already" for dataset, answer in answers if not isinstance(answer, Refusal)
        ),
        problems=tuple(Problem.of(answer) for _, answer in answers if isinstance(answer, Refusal)),
    )


def _new_batch() -> tuple[str, datetime]:
    now = datetime.now(UTC)
    return f"{now:%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{secrets.token_hex(2)}", now
