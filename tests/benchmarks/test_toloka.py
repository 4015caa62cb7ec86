import pytest

from lab import cli, put

HEADER = "image,left,top,right,bottom\n"


def validate(tmp_path, text):
    questions = put(
        tmp_path / "test.csv", b"image,width,height,question\nhttp://x/a.jpg,9,9,What?\nhttp://x/b.jpg,9,9,Who?\n"
    )
    return cli("validate", "toloka", put(tmp_path / "run/answer.csv", text.encode()).parent, "--truth", questions)


def test_a_correct_answer_file_is_valid(tmp_path):
    assert validate(tmp_path, f"\ufeff{HEADER}b.jpg,1,2,3,4\r\nhttp://x/a.jpg,0,0,4.5,9\r\n").code == 0


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        (
            f"{HEADER}a.jpg,1,2,3,4\na.jpg,5,2,3,4\nc.jpg,nan,2,3,4\ntotal,1,2,3,\n",
            ["6 faults", "URL: 5", "earlier line has: 3", "12.5: 4, 5", "reversed box: 3", "test.csv: b.jpg", "c.jpg"],
        ),
        ("Image;Left;Top;Right;Bottom\na.jpg;1,5;2;3;4\nb.jpg;1;2;3;4\n", ["2 faults", "with commas", "12.5: 2"]),
        (f"{HEADER}a.jpg,0,0,.5,.5\nb.jpg,.1,.1,1,1\n", ["1 fault", "must be in pixels"]),
        (HEADER, ["nothing else", "no answer for 2 images"]),
        ("", ["the first line must name"]),
    ],
)
def test_every_fault_is_listed(tmp_path, text, faults):
    done = validate(tmp_path, text)
    assert (done.code, [fault for fault in faults if fault not in done]) == (1, [])
