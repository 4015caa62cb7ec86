"""A damaged store gives right numbers or says so, and an interrupted edit of it can be finished."""

import itertools
import random
import shutil

import polars as pl
import pytest

import vlm_rescore
from lab import cli, snapshot
from vlm_rescore.core.warnings.comparison import FileIsDamaged
from vlm_rescore.core.warnings.discovery import SetAside
from vlm_rescore.storage import writes

COMMANDS = {
    "outcomes": [("audit",), ("explain", "a"), ("store", "history"), ("table",)],
    "scores": [("compare", "--format", "json"), ("explain", "a"), ("store", "history", "a")],
    "examples/refcoco": [("compare", "--baseline", "a", "--format", "json"), ("examples", "a", "--format", "json")],
    "truths": [("examples", "a", "--format", "json")],
}


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.fixture
def scored(lab):
    lab.add("a"), lab.add("b", right=60)
    lab.run()
    shutil.rmtree(lab.store / "cache")
    return lab


@pytest.mark.parametrize("table", COMMANDS)
def test_no_command_shows_other_numbers_without_naming_the_file(scored, table):
    file, rng, found = min((scored.store / table).iterdir()), random.Random(table), 0
    whole = file.read_bytes()
    for command in COMMANDS[table]:
        file.write_bytes(whole)
        expected = cli(*command, "--store", scored.store).out
        for place in rng.sample(range(len(whole)), 12):
            file.write_bytes(flipped(whole, place))
            done = cli(*command, "--store", scored.store)
            found += (is_named := FileIsDamaged(str(file)) in done.warnings)
            assert is_named or done.out == expected, (command, place)
    assert found


def test_a_damaged_column_name_is_not_taken_for_an_absent_column(scored):
    file = min((scored.store / "scores").iterdir())
    file.write_bytes(flipped(file.read_bytes(), file.read_bytes().index(b"example_set")))
    assert FileIsDamaged(str(file)) in cli("compare", "--store", scored.store).warnings
    assert [warning.damaged_file for warning in scored.run().noted(SetAside)] == [str(file)]


def test_python_callers_are_warned(scored):
    file = min((scored.store / "scores").iterdir())
    file.write_bytes(flipped(file.read_bytes(), 40))
    with pytest.warns(UserWarning, match=file.name):
        vlm_rescore.open_store(scored.store).compare()


@pytest.mark.parametrize("command", [("prune",), ("forget", "a")])
def test_nothing_is_removed_while_outcomes_cannot_be_read(scored, command):
    scored.add("c"), scored.run()
    max((scored.store / "outcomes").iterdir()).write_bytes(b"")
    before = snapshot(scored.store)
    assert cli("store", *command, "--store", scored.store).causes == ["store is damaged"]
    assert snapshot(scored.store) == before


class Killed(BaseException):
    pass


@pytest.mark.parametrize("then", ["forget", "prune", "run"])
def test_a_forget_that_is_killed_at_any_write_is_finished(lab, monkeypatch, then):
    lab.add("kept"), lab.add("debug"), lab.add("debug-2"), lab.add("old")
    lab.run()
    lab.add("debug", right=60), lab.run()
    shutil.rmtree(lab.runs / "debug"), shutil.rmtree(lab.runs / "old")
    original, forget = shutil.copytree(lab.store, lab.root / "original"), ("store", "forget", "old", "debug")
    retrying = writes.Location.retrying

    for killed_at in itertools.count(1):  # the first write only records what is to be done
        shutil.rmtree(lab.store), shutil.copytree(original, lab.store)
        changes = itertools.count()

        def killing(at, verb, action, changes=changes, killed_at=killed_at):
            if verb in ("write", "remove") and next(changes) == killed_at:
                raise Killed
            return retrying(at, verb, action)

        with monkeypatch.context() as patch:
            patch.setattr(writes.Location, "retrying", killing)
            try:
                cli(*forget, "--store", lab.store)
                break
            except Killed:
                pass
        again = forget if then == "forget" else ("store", "prune")
        assert (lab.run() if then == "run" else cli(*again, "--store", lab.store)).code == 0, killed_at
        for table in ("outcomes", "scores"):
            assert set(pl.read_parquet(lab.store / table / "*.parquet")["run"]) == {"kept", "debug-2"}, killed_at
        assert pl.read_parquet(lab.store / "examples/refcoco/*.parquet").height == 240
        assert not list(lab.store.glob("forgetting/*"))
    assert killed_at > 8
