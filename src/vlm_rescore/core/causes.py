"""The causes for which a result or a command is refused, each with its meaning and a general remedy."""

from __future__ import annotations

from enum import StrEnum


class Cause(StrEnum):
    """The cause of a refusal. Code decides on the cause, and never on the words of a message.

    The values are kept in stores and read by users' scripts, so they never change. The meanings and remedies are
    printed in the reference manual. A `Refusal` carries a remedy of its own, which fits its particular case.
    """

    meaning: str
    remedy: str

    def __new__(cls, value: str, meaning: str = "", remedy: str = "") -> Cause:
        cause = str.__new__(cls, value)
        cause._value_ = value
        cause.meaning = meaning
        cause.remedy = remedy
        return cause

    ALREADY_SERVING = (
        "already serving",
        "`serve` is already running with the same Prefect home folder.",
        "Use the running one, or stop it first.",
    )
    AMBIGUOUS_PREDICTIONS = (
        "ambiguous predictions",
        "A Sherlock result has two prediction files for one task.",
        "Keep one file for each task.",
    )
    AMBIGUOUS_TABLE = (
        "ambiguous table",
        "Several sheets of a workbook have the same columns, so any of them could be the result.",
        "Keep one of those sheets.",
    )
    AMBIGUOUS_TRUTH = (
        "ambiguous truth",
        "Several ground-truth files, splits or box formats fit the result equally well.",
        "Say which is meant in the way that the message gives: with `--truth`, `--column` or the name of the folder.",
    )
    ANOTHER_TRANSFORM = (
        "another transform",
        "The folder already has an `image_transform.json` that records a different resize policy or resolution.",
        "Evaluate into a new folder, or move that file away.",
    )
    ANSWERS_ARE_POINTS = (
        "the answers are points",
        "The answers were to be scored as boxes, but they are points.",
        "Score them with `score points`.",
    )
    ANSWERS_ARE_TRUTH = (
        "the answers are the truth",
        "Nearly every answer has exactly the numbers of its ground truth, so the file is probably training data.",
        "Skip its folder with `--exclude`.",
    )
    BAD_IMAGE_SIZE = (
        "bad image size",
        "A row's image size is not a valid size in pixels, or does not fit its ground-truth box.",
        "Give the width and height of the original image, in whole pixels, in every row.",
    )
    BAD_SETTING = (
        "bad setting",
        "A value in a pin, a transform or a run's config is not valid, or the Prefect password file is empty.",
        "Correct the value that the message names.",
    )
    BAD_TRUE_BOX = (
        "bad true box",
        "A row's ground truth is missing, malformed, or in the wrong units.",
        "Correct or remove the row that the message names.",
    )
    CHANGED_DURING_THE_BATCH = (
        "changed during the batch",
        "A file changed while it was being read.",
        "Run again.",
    )
    CONFIGS_DISAGREE = (
        "configs disagree",
        "A run's configs give different values for a setting that decides how its images were resized.",
        "Correct the wrong value, or record the frame with `pin`.",
    )
    CONFLICTING_IDS = (
        "conflicting ids",
        "The same example has different answers and nothing says why, or two id fields pair the answers with the "
        "ground truth differently.",
        "Keep the rows of one evaluation, add a field such as `model` or `sample` that tells them apart, or rename "
        "the field that is not an id.",
    )
    DAMAGED_ZIP = (
        "damaged zip",
        "A zip file, or a file in it, cannot be read.",
        "If it is still being written, run again later. Otherwise restore it, or evaluate again.",
    )
    DISK_FULL = (
        "disk full",
        "The disk is full, or your quota is used up.",
        "Free some space and run again.",
    )
    EXAMPLES_ARE_NOT_STORED = (
        "examples are not stored",
        "The store lacks a result's rows, or has them from a release that did not keep the expressions.",
        "Score the result again with `run`.",
    )
    FAULTY_ANSWER_KEY = (
        "faulty answer key",
        "A Sherlock answer key is malformed, or does not fit its instance ids.",
        "Restore the leaderboard's answer key and instance ids.",
    )
    FILE_TOO_LARGE = (
        "file too large",
        "A file is over the limit on bytes, rows or cells for its kind.",
        "Check that it is the right file. If it is, unzip it, save it as CSV, or save each evaluation in a file of "
        "its own.",
    )
    FLOW_BROKE_OFF = (
        "the flow run broke off",
        "The Prefect flow run ended without a result.",
        "Run again, or use `--no-prefect`.",
    )
    FOREIGN_EXAMPLES = (
        "examples are not the metadata's",
        "A vlm-evaluation result has the metadata's ids, but different examples under them.",
        "Use the `--dataset-root` that the run was evaluated with.",
    )
    FOREIGN_IDS = (
        "ids are not the metadata's",
        "A vlm-evaluation result's ids are not in the metadata, and its rows cannot be matched safely by their "
        "content.",
        "Use the `--dataset-root` that the run was evaluated with.",
    )
    FOREIGN_METRICS_FILE = (
        "metrics file is not ours",
        "A file that vlm-rescore did not write has the name of the metrics file, so it is not replaced.",
        "Move it away, or choose another name with `--metrics-suffix`.",
    )
    INCOMPLETE_LOG = (
        "incomplete log",
        "A harness's log does not have the number of rows that the harness says it evaluated.",
        "If it is still being written, run again later. Otherwise restore it, or evaluate again.",
    )
    INCOMPLETE_ROW = (
        "incomplete row",
        "A row lacks a value that the other rows have and that scoring needs.",
        "Fill in the value, or remove the row.",
    )
    MALFORMED_JSON = (
        "truncated or malformed JSON",
        "A file is not valid JSON, often because it was cut short.",
        "If it is still being written, run again later. Otherwise restore it, or produce it again.",
    )
    MALFORMED_YAML = (
        "malformed YAML",
        "A run's YAML config cannot be parsed, or is not a mapping.",
        "Correct the config, or record the frame with `pin`.",
    )
    MISSING_CONFIG = (
        "missing config",
        "No run config was found for a vlm-evaluation result, so its resize policy is unknown.",
        "Restore the run's config, or record the frame with `pin`.",
    )
    MISSING_EXTRA = (
        "missing extra",
        "The benchmark needs optional software that is not installed.",
        "Install the `arctic` extra for ARCTIC, or the `captions` extra and Java for captions.",
    )
    MISSING_FILE = (
        "missing file",
        "An ARCTIC sequence lacks a `.pt` file that scoring needs.",
        "Extract the predictions again with ARCTIC's extraction script.",
    )
    MISSING_IDS = (
        "missing ids",
        "Some examples of the split have no prediction.",
        "If the evaluation is still running, run again later. Otherwise evaluate the whole split.",
    )
    MISSING_IMAGE = (
        "missing image",
        "Images that vlm-evaluation's metadata names cannot be found or decoded, and their sizes are needed.",
        "Restore the images under the dataset root.",
    )
    MISSING_METADATA = (
        "missing metadata",
        "vlm-evaluation's metadata file for the dataset is not under the dataset root.",
        "Check that `--dataset-root` is the folder that holds `datasets/`.",
    )
    MISSING_POLICY = (
        "missing policy",
        "The run's config has no `image_resize_strategy`.",
        "Add it to the config, or record the frame with `pin`.",
    )
    MISSING_SEQUENCES = (
        "missing sequences",
        "An ARCTIC result lacks some sequences of its split.",
        "Extract the whole of one split and protocol.",
    )
    MISSING_SHARD = (
        "missing shard",
        "A file is missing from a numbered series of shards.",
        "If the evaluation is still running, run again later. Otherwise restore the shard, or evaluate again.",
    )
    NAME_NOT_UTF8 = (
        "name is not UTF-8",
        "A result's path is not valid UTF-8, so it was left out.",
        "Rename the file or folder.",
    )
    NAN_SCORES = (
        "NaN scores",
        "Some of the model's predictions or scores are NaN, infinite or null.",
        "Find out why the model produced them, and evaluate again.",
    )
    NESTED_TOO_DEEPLY = (
        "nested too deeply",
        "A JSON or YAML file has too many levels of nesting to be read.",
        "Check that it is the right file, and that it is not damaged.",
    )
    NOT_AN_ARRAY = (
        "not an array",
        "A `.npy` file does not hold an array of numbers.",
        "Save a numeric array with `numpy.save`.",
    )
    NOT_A_NUMBER = (
        "not a number",
        "A cell that must hold a number holds something else.",
        "Write plain numbers, such as 1234.5, with no thousands separator or unit.",
    )
    NOT_FOUND = (
        "not found",
        "A file or folder does not exist.",
        "Check the path.",
    )
    NOT_ONE_RESULT = (
        "not one result",
        "A command that takes one result was given a path that holds none or several.",
        "Give the path of one result, choose an evaluation with `--where`, or score them all with `run`.",
    )
    NO_COORDINATES = (
        "no coordinates",
        "No field of the file was recognized as a model's boxes, points or time spans.",
        "If a field holds the answers, name it with `--column model_output=FIELD`.",
    )
    NO_DASK_CLUSTER = (
        "no Dask cluster",
        "The Dask cluster could not be reached or started.",
        "Check the address given to `--dask` or, for SLURM, `~/.config/dask/jobqueue.yaml`.",
    )
    NO_DATASET_ROOT = (
        "no dataset root",
        "The benchmark keeps its ground truth apart from the results, and no dataset root was given.",
        "Give `--dataset-root`.",
    )
    NO_IMAGE_SIZE = (
        "no image size",
        "Scoring needs the size of each image or the duration of each video, and some are unknown.",
        "Add them to the rows, name their fields with `--column`, or provide the images or their annotations.",
    )
    NO_INSTANCE_IDS = (
        "no instance ids",
        "A Sherlock prediction file must be put in the order of its instance ids, and those were not given.",
        "Give the folder that holds the instance ids as `--truth`.",
    )
    NO_PREDICTIONS = (
        "no predictions",
        "An ARCTIC or Sherlock result has no prediction files under the expected names.",
        "Save the predictions under the names that the message gives.",
    )
    NO_PREFECT_SERVER = (
        "no Prefect server",
        "The Prefect server does not answer.",
        "Start it, correct `PREFECT_API_URL`, add its host to `no_proxy`, or use `--no-prefect`.",
    )
    NO_RANK_FILES = (
        "no rank files",
        "A vlm-evaluation result folder has no `results+rank-<n>.json` files.",
        "Restore them, or evaluate again.",
    )
    NO_RESULTS = (
        "no results",
        "No result was found in any folder below the runs root.",
        "Check `--runs-root`.",
    )
    NO_ROWS = (
        "no rows",
        "The file has no rows, or none that match `--where`.",
        "Save the answers again, or correct `--where`.",
    )
    NO_TRUTH = (
        "no truth",
        "The result's ground truth was not found, or is not public.",
        "Provide it in the way that the message gives: beside the answers, under the dataset root, or with `--truth` "
        "or `--column`.",
    )
    OUT_OF_REACH = (
        "out of reach",
        "A file that is needed is a symlink whose target cannot be reached.",
        "Mount its target, or remove the link.",
    )
    PERMISSION_DENIED = (
        "permission denied",
        "This account may not read or write a file or folder.",
        "Give the account access. To write nothing beside the results, use `--store-only` with a `--store` of your "
        "own.",
    )
    PICKLED_ARRAY = (
        "pickled array",
        "A `.npy` file holds pickled objects, which are never loaded because they could run code.",
        "Save a numeric array with `numpy.save`.",
    )
    PICKLED_TABLE = (
        "pickled table",
        "The file is a pickle, which is never loaded because it could run code.",
        "Save the table as JSON.",
    )
    PINS_DISAGREE = (
        "pins disagree",
        "Several runs have the result's model id, and their pins differ.",
        "Pin the result's own folder.",
    )
    RAGGED_TABLE = (
        "ragged table",
        "A line of a text table does not have as many cells as the header.",
        "Complete the line, and quote any cell that holds the separator.",
    )
    READ_ONLY_FILE_SYSTEM = (
        "read-only file system",
        "A file must be written on a file system that is mounted read-only.",
        "Run where the file system is mounted for writing.",
    )
    RESULTS_STOPPED = (
        "some results were stopped",
        "A Prefect task or flow run did all that it could, but some results were blocked or failed.",
        "Read the batch's summary, which gives the cause and the remedy for each.",
    )
    SERVER_DID_NOT_START = (
        "the Prefect server did not start",
        "The Prefect server that vlm-rescore starts for itself did not come up.",
        "Check `PREFECT_HOME` and the database's URL, or use `run --no-prefect`.",
    )
    SEVERAL_TRUE_BOXES = (
        "several true boxes",
        "A row has several ground-truth boxes, but is being scored against a single target.",
        "Use `score sets` for sets of boxes. For clicks, keep the one target that is meant.",
    )
    SLIM_METADATA_MISMATCH = (
        "slim metadata does not fit",
        "vlm-evaluation's slim metadata names an image that the full metadata does not have.",
        "Restore the slim file that was made with this metadata.",
    )
    SLURM_JOBS_DO_NOT_START = (
        "SLURM jobs do not start",
        "Several SLURM jobs in a row ended before their worker reached the scheduler.",
        "Read their `slurm-*.out` files, and correct `~/.config/dask/jobqueue.yaml`.",
    )
    SLURM_REFUSED = (
        "SLURM refused the job",
        "`sbatch` did not accept the job.",
        "Correct `~/.config/dask/jobqueue.yaml`.",
    )
    STORAGE_ERROR = (
        "storage error",
        "The file system or object store returned an error.",
        "Check the storage, and run again.",
    )
    STORE_IS_DAMAGED = (
        "store is damaged",
        "A file of the store cannot be read, so a command that removes data from the store did nothing.",
        "Use `run` first, which moves the file aside and scores its results again.",
    )
    STORE_IS_TOO_NEW = (
        "store is too new",
        "The store has a newer format than this version of vlm-rescore can read.",
        "Upgrade vlm-rescore, or name another `--store`.",
    )
    TIMED_OUT = (
        "timed out",
        "The work on one folder or result did not end within the time limit.",
        "Check that its storage responds. If it is only slow, raise `--timeout`.",
    )
    TOKENIZER_FAILED = (
        "tokenizer failed",
        "The Java tokenizer that the caption metrics need failed.",
        "Check that Java runs on this machine.",
    )
    TRUNCATED_NPY = (
        "truncated .npy",
        "A `.npy` file does not have the number of bytes that its header calls for.",
        "If it is still being written, run again later. Otherwise restore it, or evaluate again.",
    )
    TWO_EVALUATIONS = (
        "rank files of two evaluations",
        "A result's rank files were written hours apart, and its reported score does not match them, so they probably"
        " come from two evaluations.",
        "Evaluate again into an empty folder. If the files do belong together, `touch` them.",
    )
    UNEXPECTED_CONTENT = (
        "unexpected content",
        "A file does not have the fields, types or shapes that its format requires.",
        "Restore the file, or correct what the message names.",
    )
    UNEXPECTED_ERROR = (
        "unexpected error",
        "vlm-rescore met an error that it does not expect, which is a bug.",
        "Please report it, with the message.",
    )
    UNKNOWN_DECODING = (
        "unknown decoding",
        "Nothing shows how the model writes its coordinates, or the declared decoding does not apply to this kind of "
        "target.",
        "Declare the decoding with `--answers`, to `score` or to `pin`.",
    )
    UNKNOWN_IDS = (
        "unknown ids",
        "The predictions name examples that the ground truth does not have, or no field joins the two.",
        "Score the result against the ground truth of its own split, with the same ids in both.",
    )
    UNKNOWN_LAVIS_TASK = (
        "unknown LAVIS task",
        "A LAVIS question-answering result is not of a task that we score.",
        "Score it with LAVIS itself.",
    )
    UNKNOWN_MODEL = (
        "unknown model",
        "A harness's log does not show how its model resizes images and writes boxes, and neither do the answers.",
        "Record the frame and the coordinate convention with `pin`.",
    )
    UNKNOWN_POLICY = (
        "unknown policy",
        "A config or a transform names a resize policy that we do not know.",
        "Correct the name, or record the frame with `pin`.",
    )
    UNKNOWN_SEQUENCES = (
        "unknown sequences",
        "An ARCTIC result has sequences that are in no split of its protocol.",
        "Extract the whole of one split and protocol, and nothing else.",
    )
    UNREADABLE_TABLE = (
        "unreadable table",
        "A table cannot be parsed in the format that it appears to have.",
        "Restore it, or save it again as CSV in UTF-8, JSON or Parquet.",
    )
    UNSUPPORTED_TARGET = (
        "unsupported target",
        "The targets are rotated boxes, 3D boxes or masks, which we do not score.",
        "Score the file with another tool. To silence the message, skip its folder with `--exclude`.",
    )
    UNSAFE_PT = (
        "unsafe or damaged .pt",
        "A `.pt` file is damaged, or holds objects other than tensors and strings.",
        "Extract the predictions again with ARCTIC's extraction script.",
    )
    UNSAFE_ZIP = (
        "unsafe zip",
        "A zip file has a path that leads out of the archive, or two files with the same name.",
        "Zip the folder again, from its parent folder.",
    )
    V2_METADATA_MISMATCH = (
        "v2 metadata does not fit v1",
        "An existing `metadata-full-v2.json` does not fit the metadata beside it, and is not replaced because the "
        "harness may be using it.",
        "Move it away to have it built again.",
    )
    WORKER_DIED = (
        "worker died",
        "A worker process died while it worked on the result.",
        "Run again. If it happens again, memory is probably short: use fewer `--workers`.",
    )
    WRONG_COLUMNS = (
        "wrong columns",
        "A field that is needed is missing or ambiguous, or the fields hold another kind of target than was asked for.",
        "Name the field with `--column`, or use the command that the message gives.",
    )
    WRONG_LENGTH = (
        "wrong length",
        "An array of predictions does not have the shape that its ground truth calls for.",
        "Save the whole array, and give the ground truth of its own split.",
    )
    WRONG_PREFECT_PASSWORD = (
        "wrong Prefect password",
        "The Prefect server needs a password, and it is missing or wrong.",
        "Set `PREFECT_API_AUTH_STRING` to the server's `user:password`, or use `--no-prefect`.",
    )
    WRONG_USAGE = (
        "wrong usage",
        "The command or its arguments are wrong, so nothing was done.",
        "Correct what the message names. `--help` lists the arguments.",
    )
    ZIP_EXPANDS_TOO_FAR = (
        "zip expands too far",
        "A zip file or workbook would expand beyond the size limit.",
        "Check that it is the right file. If it is, zip the folder again with nothing else in it, or save the sheet "
        "as `.tsv`.",
    )
