import re
import shutil

from PIL import Image, ImageColor

from lab import cli
from vlm_rescore.reports import drawings


def test_show_draws_all_three_boxes_even_with_no_image(lab):
    folder, out = lab.add("run"), lab.root / "example.png"
    lab.run()
    shutil.rmtree(lab.data / "download")
    missed = list(lab.dataset())[-8]
    done = cli("show", folder, "--dataset-root", lab.data, "--example-id", missed, "--out", out)
    assert re.findall(r"\d\.\d{3}", done.out.splitlines()[0]) == ["0.000", "0.000"]
    drawn = {colour for _, colour in Image.open(out).convert("RGB").getcolors(2**16)}
    styles = drawings.GROUND_TRUTH, drawings.PREDICTION, drawings.OTHER
    assert {ImageColor.getrgb(style.colour) for style in styles} <= drawn

    relative = folder.relative_to(lab.runs)
    best = cli("show", relative, *lab.roots, "--out", out).out.splitlines()[0]
    assert re.findall(r"\d\.\d{3}", best)[1] in ("0.999", "1.000")
    assert cli("show", folder, "--dataset-root", lab.data, "--example-id", "1", "--out", out).code == 2
    assert cli("show", folder, "--dataset-root", lab.data, "--out", folder / "metrics.json").code == 2
