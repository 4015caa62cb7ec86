"""Which of several pin files decides a result's decoding."""

from lab import put
from vlm_rescore.runs.pins import PIN_FILE, nearest_pin
from vlm_rescore.runs.results import ResultFiles, RunFiles
from vlm_rescore.storage.location import locate


def test_of_equally_near_pins_the_file_of_the_one_that_applies_is_named(tmp_path):
    other = put(tmp_path / "a" / PIN_FILE, {"files": {"other.json": {"frame": "resize-crop"}}})
    applying = put(tmp_path / "b" / PIN_FILE, {"frame": "letterbox"})
    predictions = locate(str(put(tmp_path / "result/preds.json", []))).file()
    pins = tuple(locate(str(path)).file() for path in (other, applying))
    file, pin = nearest_pin(ResultFiles(predictions.parent, (predictions,), run_files=RunFiles(pins=(pins,))))
    assert (file.path, pin.frame) == (str(applying), "letterbox")
