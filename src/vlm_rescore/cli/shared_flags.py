"""The flags that several commands take, each with its keyword arguments for `ArgumentParser.add_argument`."""

from typing import Any

REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
"""Options for a flag that takes one value and may be given several times."""
SEVERAL_VALUES: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
"""Options for a flag that takes one or more values and may be given several times."""

STORE_FLAGS: dict[str, dict[str, Any]] = {
    "--store": {
        "default": "",
        "metavar": "STORE",
        "help": "The folder of Parquet files that holds the scores and their history. "
        "Default: VLM_RESCORE_STORE, or else .vlm-rescore under the first runs root.",
    },
    "--runs-root": {
        **REPEATABLE,
        "metavar": "RUNS",
        "help": "A folder that holds runs, as a path or a URL such as s3://bucket/runs. May be repeated. "
        "Default: VLM_RESCORE_RUNS_ROOT.",
    },
}

SELECTION_FLAGS: dict[str, dict[str, Any]] = {
    "--run": {
        **REPEATABLE,
        "metavar": "PATTERN",
        "help": "Use only the runs that match this name, glob or part of a name. May be repeated.",
    },
    "--benchmark": {
        **REPEATABLE,
        "metavar": "PATTERN",
        "help": "Use only the benchmarks or datasets that match this name, glob or part of a name. May be repeated.",
    },
    "--metric": {
        **SEVERAL_VALUES,
        "metavar": "PATTERN",
        "help": "Use only the metrics that match these patterns, such as RefCOCO+ or accuracy@0.9.",
    },
    "--space": {
        "choices": ("official", "image"),
        "help": "Where predictions are compared with the ground truth: `official` follows the benchmark's protocol, "
        "and `image` uses the original image and has more IoU thresholds. Default: official.",
    },
    "--label": {
        **REPEATABLE,
        "metavar": "NAME=REGEX",
        "help": r"Take a field from each run's name with a regular expression, as in 'seed=seed(\d+)'. "
        "A field named `step` gives the training step. May be repeated.",
    },
}

DECODING_FLAGS: dict[str, dict[str, Any]] = {
    "--frame": {
        "metavar": "FRAME",
        "help": "How the image was fitted to the model's input, which is the picture that the model's coordinates "
        "refer to: resize-naive (stretched), letterbox (padded to a centred square), resize-crop (cropped at the "
        "centre) or pad-bottom-right.",
    },
    "--answers": {
        "metavar": "CONVENTION",
        "help": "How the model writes coordinates: a model family such as qwen2.5-vl, or a scale with an optional "
        "order, such as 1000 or pixels,xywh.",
    },
    "--min-pixels": {
        "type": int,
        "metavar": "N",
        "help": "The min_pixels of Qwen2.5-VL's image resize in this run. Default: the value in the model's own code.",
    },
    "--max-pixels": {
        "type": int,
        "metavar": "N",
        "help": "The max_pixels of Qwen2.5-VL's image resize in this run. Default: the value in the model's own code. "
        "With --answers pixels, the area that larger screenshots were shrunk to.",
    },
    "--longest-side": {
        "type": int,
        "metavar": "N",
        "help": "The length in pixels that the longer side of larger screenshots was shrunk to.",
    },
    "--screen": {"metavar": "WxH", "help": "The fixed size that every screenshot was resized to, such as 1366x768."},
    "--scale-factor": {
        "type": float,
        "metavar": "FACTOR",
        "help": "The number of image pixels in one unit of the model's coordinates, such as 2 for a Retina display.",
    },
    "--column": {
        **REPEATABLE,
        "metavar": "NAME=FIELD",
        "help": "Say which field of a dump holds a column, as in model_output=response.text. "
        "Use dots for nested fields. May be repeated.",
    },
}

SHARED_FLAGS: dict[str, dict[str, Any]] = {
    **STORE_FLAGS,
    **SELECTION_FLAGS,
    **DECODING_FLAGS,
    "--dataset-root": {
        "default": "",
        "metavar": "DATA",
        "help": "The folder that holds datasets/, with ground truth and images. Most dumps and harness logs can be "
        "scored without it. Default: VLM_RESCORE_DATASET_ROOT.",
    },
    "--exclude": {
        **SEVERAL_VALUES,
        "metavar": "GLOB",
        "help": "Skip the folders that match these names, paths or globs.",
    },
    "--dry-run": {"action": "store_true", "help": "Print what would be done, and write nothing."},
    "--no-prefect": {
        "action": "store_true",
        "help": "Do the same work without a Prefect server, which takes several seconds to start.",
    },
    "--checkpoints": {
        "choices": ("last", "best", "all"),
        "help": "Which checkpoints represent a training run: its last, the one with the best mean score, or all of "
        "them. Default: last.",
    },
}
