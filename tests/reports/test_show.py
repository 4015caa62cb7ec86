import shutil

from PIL import Image, ImageColor

from lab import cli
from vlm_rescore.reports import picture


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
