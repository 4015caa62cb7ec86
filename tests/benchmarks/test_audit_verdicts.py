"""From the audit's verdict to a pin."""

import shlex

from lab import accuracy, cli, editing, metrics


def test_a_suspect_result_is_scored_as_configured_until_its_printed_pin_is_run(lab):
    folder = lab.add("it's [odd]", "resize-naive", answers_in="letterbox")
    done = lab.run()
    assert done.code == 0
    assert metrics(folder)["summary"] == metrics(folder)["old_summary"]
    row = lab.audit()["it's [odd]"]
    assert [row[key] for key in ("frame", "answers", "verdict", "best_frame")] == [
        "resize-naive",
        "strict",
        "suspect",
        "letterbox",
    ]
    assert "suspect" in cli("audit", "--store", lab.store)

    (command,) = (line for line in done.out.splitlines() if line.strip().startswith("vlm-rescore pin"))
    assert cli(*shlex.split(command)[1:], "--reason", "trained on padded labels").code == 0
    assert lab.run().code == 0
    assert accuracy(folder) == 0.75
    provenance = metrics(folder)["provenance"]
    assert (provenance["decided_by"], provenance["pin"]["reason"]) == ("pin", "trained on padded labels")
    assert {"who", "when"} <= provenance["pin"].keys()
    assert lab.audit()["it's [odd]"]["verdict"] == "confirmed"


def test_a_result_with_no_frame_is_audited_for_a_suggestion(lab):
    folder = lab.add("run", None, answers_in="resize-crop")
    assert f"pin {folder} --frame resize-crop --answers strict" in lab.run()
    row = lab.audit()["run"]
    assert (row["frame"], row["verdict"], row["best_frame"]) == (None, "inconclusive", "resize-crop")


def test_one_convention_holds_for_the_whole_result(lab):
    folder = lab.add("run", "resize-naive", right=120)
    with editing(folder / "results+rank-0.json") as rows:
        for row in rows.values():
            row["model_output"] = str([round(1000 * edge) for edge in row["ground_truth_bbox"]])
    cli("pin", folder, "--answers", "qwen3-vl")
    lab.run()
    assert metrics(folder)["summary"] == {"accuracy__RefCOCO": 1.0, "accuracy__RefCOCO+": 0.0}
    assert metrics(folder)["old_summary"] == {"accuracy__RefCOCO": 0.0, "accuracy__RefCOCO+": 1.0}


def test_many_suspects_are_grouped_and_accepted_in_bulk(lab):
    folders = [lab.add(f"padded{number}", "resize-naive", answers_in="letterbox") for number in range(6)]
    folders += [lab.add("cropped", "letterbox", answers_in="resize-crop"), lab.add("lost", None), lab.add("sound")]
    done = lab.run()
    assert "in 6 results of padded0 (1) and 5 other runs fit --frame letterbox --answers strict better" in done
    assert done.out.count("vlm-rescore pin ") <= 4

    def runs(*flags):
        return {row["run"] for row in cli("audit", "--store", lab.store, "--format", "json", *flags).json}

    assert (runs("--verdict", "confirmed"), len(runs("--verdict", "suspect", "--run", "padded*"))) == ({"sound"}, 6)
    assert cli("audit", "--store", lab.store).out.startswith("- Blocked: missing config")
    assert cli("pin", "--accept", "--store", lab.store, "--dry-run").out.count("Would pin") == 8
    assert not list(lab.runs.rglob("rescore_pin.json"))
    assert cli("pin", "--accept", "--store", lab.store, "--run", "cropped").out.count("Pinned") == 1
    assert cli("pin", "--accept", "--store", lab.store).code == 0
    assert lab.run().code == 0
    assert {accuracy(folder) for folder in folders} == {0.75}
    assert (
        "Accepted from the audit: letterbox with strict answers reaches 75.0%"
        in metrics(folders[0])["provenance"]["pin"]["reason"]
    )
