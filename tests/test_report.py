import shutil

import pytest
from lab import cli, editing
from PIL import Image, ImageColor

from vlm_rescore.reports import picture

HOSTILE = "<script>alert(1)<script>"
ANSWER = "</code><img src=x onerror=alert(2)>"


@pytest.mark.slow
def test_the_report_in_a_browser(lab, browser):
    padded = lab.add(HOSTILE, right=110)
    for rank in padded.glob("results+*"):
        with editing(rank) as rows:
            for row in rows.values():
                row["model_output"] += f" # {ANSWER}"
    lab.add("stretched", "resize-naive", right=80)
    lab.add("doubtful", "resize-naive", answers_in="resize-crop", right=100)
    lab.add("lost", None)
    lab.run()
    out = lab.root / "out/report.html"
    assert cli("report", "--store", lab.store, "--out", out).code == 0

    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith(("data:", out.as_uri())) or events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.goto(out.as_uri())

    def column(number):
        return page.locator(f"#leaderboard tbody tr:visible td:nth-child({number})").all_inner_texts()

    assert f"is now {HOSTILE}; it was stretched." in page.inner_text("#summary")
    assert "--frame resize-crop" in page.inner_text("#audit")
    assert "Blocked: missing config" in page.inner_text("body")
    assert ANSWER in page.inner_text("#gallery")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for descending in (True, False):
        page.get_by_role("button", name="New", exact=True).click()
        values = [float(text) for text in column(3)]
        assert values == sorted(values, reverse=descending)
        assert len(values) == 6
    page.fill("#filter", "STRETCH")
    assert column(1) == ["stretched"] * 2
    page.select_option("#metric", index=2)
    assert column(2) == ["refcoco-full: RefCOCO+"]
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert events == []


def test_show_draws_all_three_boxes_even_with_no_image(lab):
    folder, out = lab.add("run"), lab.root / "example.png"
    lab.run()
    shutil.rmtree(lab.data / "download")
    missed = list(lab.dataset())[-8]
    done = cli("show", folder, "--dataset-root", lab.data, "--example-id", missed, "--out", out)
    assert "IoU 0.000 old, 0.000 new" in done
    frame = Image.open(out).crop((432, 66, 832, 466))
    drawn = {colour for _, colour in frame.getcolors(2**16)}
    assert {ImageColor.getrgb(colour) for colour in (picture.PREDICTION, picture.OLD, picture.NEW)} <= drawn
    assert frame.getpixel((1, 1)) == ImageColor.getrgb(picture.PREDICTION)

    relative = folder.relative_to(lab.runs)
    assert "0.999 new" in (best := cli("show", relative, *lab.roots, "--out", out)) or "1.000 new" in best
    assert cli("show", folder, "--dataset-root", lab.data, "--example-id", "1", "--out", out).code == 2
    assert cli("show", folder, "--dataset-root", lab.data, "--out", folder / "metrics.json").code == 2
