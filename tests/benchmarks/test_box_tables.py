"""The benchmarks that read tables: `boxes` and Toloka."""

import gzip

import polars as pl
import pytest

from lab import cli, cli_process, put, snapshot, summary_of
from vlm_rescore.core.warnings.benchmarks import ImagesUnanswered

TABLE = pl.DataFrame(
    {"width": 640, "height": 480, "left": 192.5, "top": 48, "right": 384, "bottom": 336, "subset": ["a", "a", "b"]}
    | {"model_output": ["(300,100),(600,700)", "the mug,\n(300,100),(450,400)", None]}
)
LISTED = TABLE.drop("left", "top", "right", "bottom")
TRUTH = b"image,width,height,left,top,right,bottom,question\nhttps://x/1.jpg,9,9,0,0,4,4,a?\nhttps://x/2.jpg,9,9,2,2,6,6,b?\n"
HEADER = "image,left,top,right,bottom\n"


@pytest.mark.parametrize("kind", ["csv", "ndjson", "parquet"])
def test_boxes_in_each_format(tmp_path, kind):
    path = tmp_path / f"table.{kind.replace('ndjson', 'jsonl')}"
    getattr(TABLE, f"write_{kind}")(path)
    before = snapshot(tmp_path)
    first, second = 191.5 / 192, 95.5 * 144 / (191.5 * 288 + 0.5 * 144)
    expected = {"accuracy": 1 / 3, "accuracy__a": 0.5, "accuracy__b": 0, "mean_iou": (first + second) / 3}
    assert summary_of("boxes", path, "--answers", "qwen2-vl") == pytest.approx(expected)
    assert "Audit: inconclusive: there are too few examples" in cli("score", "boxes", path, "--answers", "qwen2-vl")
    assert cli("score", "boxes", path).causes == ["unknown decoding"]
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop("height"), "Add --column width=FIELD --column height=FIELD"),
        (TABLE.with_columns(width=pl.Series([None, 640, 640])), "1 row, first on line 2 Fill in the width and height"),
        (
            LISTED.with_columns(gt_bbox=pl.Series(["", *["[1, 2, 30, 40]"] * 2])),
            "gt_bbox is '', which is not a box Write its four numbers",
        ),
        (LISTED.with_columns(gt_bbox=pl.lit("mug")), "add --column box=FIELD"),
        (TABLE.with_columns(width=0), "line 2: the image is 0 by 480"),
        (TABLE.with_columns(width=pl.lit("1.280")), "bad image size"),
        (TABLE.with_columns(width=300), "bad image size"),
        (TABLE.with_columns(image=pl.Series(["a", "b", None])), "line 5: the row has no image"),
        (TABLE.with_columns(right=10), "bad true box"),
        (TABLE.with_columns(width=pl.lit("1,280")), "line 2: width is '1,280'"),
        (TABLE.clear(), "no rows"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, table, message):
    table.write_csv(tmp_path / "table.csv")
    done = cli("score", "boxes", tmp_path / "table.csv")
    assert (done.code, done.out) == (1, "")
    assert message in done


def toloka(tmp_path, answers):
    files = put(tmp_path / "answer.csv", answers.encode()), "--truth", put(tmp_path / "truth.csv", TRUTH)
    return cli("score", "toloka", *files, "--format", "json")


@pytest.mark.parametrize(
    "answers",
    [
        HEADER + "2.jpg,2,2,6,4\nhttps://elsewhere/1.jpg,0,0,2.5,4\n",
        "\ufeffImage;LEFT;Top;Right;Bottom;\r\n;;;;;\r\n1.jpg;0;0;2,5;4;\r\n\r\n2.jpg; 2;2;6;4;\r\n;;;;;\r\n",
        'sep=,\nMy answers\nbottom,right,top,left,image\n"4","2.5",0,0,1.jpg \n4,6,2,2,2.jpg\n4,6,2,2,2.jpg',
    ],
)
def test_toloka_as_scripts_and_spreadsheets_save_it(tmp_path, answers):
    assert toloka(tmp_path, answers).json["summary"] == {"iou": (10 / 16 + 8 / 16) / 2}


def test_a_missing_toloka_row_scores_zero_aloud(tmp_path):
    done = toloka(tmp_path, HEADER + "1.jpg,0,0,4,4\n")
    assert done.json["summary"] == {"iou": 0.5}
    assert done.warnings == [ImagesUnanswered(1, 2)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1.jpg,0,0,4,4\n1.jpg,0,0,3,3\n", "conflicting ids"),
        ("1.jpg,0,0,4,4\n3.jpg,0,0,4,4\n", "unknown ids"),
        ("1.jpg,0,0,4,4\nTotal,0,0,4,4\n", "unknown ids"),
        ("1.jpg,0,0,4\n", "ragged table"),
        ("1.jpg,0,0,4,NaN\n", "not a number"),
    ],
)
def test_toloka_refusals(tmp_path, rows, cause):
    done = toloka(tmp_path, HEADER + rows)
    assert done.code == 1
    assert done.causes == [cause]


@pytest.mark.parametrize(("split", "iou"), [("private", 0.871542), ("public", 0.880239)])
def test_the_real_crowd_answers(shared, split, iou):
    data = shared / "data/toloka"
    found = summary_of("toloka", data / f"test_{split}_crowd_baseline.csv", "--truth", data / f"test_{split}.csv")
    assert round(found["iou"], 6) == iou


def test_a_box_that_overshoots_is_trimmed_and_counted(tmp_path):
    row = {"width": 420, "height": 448, "left": 30, "top": 280, "right": 170, "bottom": 448}
    put(tmp_path / "t.jsonl", row | {"model_output": '{"bbox_2d": [30, 280, 170, 476]}'})
    got = cli("score", "boxes", tmp_path / "t.jsonl", "--answers", "qwen2.5-vl", "--format", "json").json
    assert (got["summary"]["mean_iou"], got["trimmed"], got["read_as"]) == (pytest.approx(1), 1, {"square brackets": 1})


def test_a_stray_cell_in_a_sheets_far_corner_is_refused_by_name(lab):
    import xlsxwriter

    lab.add("good")
    path = put(lab.runs / "model/model_RefCOCO.xlsx", b"")
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["index", "question", "answer", "prediction"])
        sheet.write("XFD1048576", "stray")
    done = cli_process("run", *lab.roots, "--no-prefect", "--workers", 1)
    assert all(text in done for text in (path, "XFD1048576", "1 scored, 1 blocked"))


def test_a_gzip_that_expands_too_far_is_refused(tmp_path):
    bomb = put(
        tmp_path / "table.csv.gz", gzip.compress(TABLE.write_csv().encode()) + gzip.compress(b"\n" * 2**20) * 300
    )
    assert cli("score", "boxes", bomb).causes == ["file too large"]
