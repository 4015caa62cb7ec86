"""Looking up image sizes and objects in a user's COCO-format annotations or folder of images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import msgspec
import polars as pl

from vlm_rescore.datasets.images import Size, read_sizes
from vlm_rescore.datasets.splits import coco_ids
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree, list_folder
from vlm_rescore.storage.user_tables.json_rows import is_json_lines

PROVIDE = (
    "Put COCO-format annotations or a folder of images in datasets/{}/ of the dataset root. "
    "With `score`, name them with --truth."
)
PROVIDE_TARGETS = "Put a table with the same ids and the ground truth beside it, or name one with `score --truth`."
_BYTES_TO_DETECT_JSON_LINES = 2**18
_IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".JPG", ".JPEG", ".PNG")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    width: int
    height: int
    file_name: str = ""


class _Annotation(msgspec.Struct, gc=False):
    id: int | str | None = None
    image_id: int | str | None = None
    bbox: list[float] = []


class _Coco(msgspec.Struct):
    images: list[_Image] = []
    annotations: list[_Annotation] = []


def annotation_files(place: Location | None, tree: Tree, *, of_refcoco: bool) -> tuple[File, ...]:
    """Return the JSON files at `place`, or `place` itself if it is a file.

    vlm-evaluation's `metadata-*` files are left out. `of_refcoco` adds the annotations that it downloads, which have
    the size of every COCO image in RefCOCO.
    """
    if place is None:
        return ()
    files = [file for file in tree[place].ending(".json") if not file.name.startswith("metadata-")]
    if of_refcoco:
        # `place` may be the dataset root itself, or a folder two levels below it.
        for dataset_root in (place, place.parent.parent):
            downloads = tree[dataset_root / "download/refcoco"]
            for name in downloads.folders:
                files += tree.lookup(downloads.at / name, "instances.json")
    if not files and (named := place.as_file()):
        return (named,)
    return tuple(files)


def image_folders(place: Location | None, tree: Tree) -> tuple[Location, ...]:
    """Return those of `place` and its subfolders that contain images."""
    folders = [place, *(place / name for name in tree[place].folders)] if place else []
    return tuple(folder for folder in folders if any(name.endswith(_IMAGE_ENDINGS) for name in tree[folder].files))


def sizes_of(images: pl.Series, result: ResultFiles) -> pl.DataFrame:
    """Return each image's width and height, or nulls. An image is looked up by its file name or its COCO id.

    Sizes come from the result's COCO annotations. An image's own file is read only if those do not list its name.
    """
    known: dict[str, Size] = {}
    for file in filter(is_coco, result.truth):
        for image in _coco(file).images:
            known[str(image.id)] = image.width, image.height
            if image.file_name:
                known[image.file_name.rpartition("/")[2]] = image.width, image.height

    names = images.fill_null("").str.replace(r"^.*[/\\]", "").to_list()
    files: dict[str, File] = {}
    for folder in result.image_folders:
        files |= list_folder(folder).files
    unlisted_names = set(names) - known.keys()
    known |= read_sizes({name: files[name] for name in unlisted_names if name in files}).sizes

    sizes = [
        known.get(name) or known.get(str(coco_id)) or (None, None)
        for name, coco_id in zip(names, coco_ids(images), strict=True)
    ]
    return pl.DataFrame(sizes, {"width": pl.Float64, "height": pl.Float64}, orient="row")


def objects_of(ids: Sequence[str | None], result: ResultFiles) -> tuple[list[str | None], list[list[float] | None]]:
    """Return the image id and the xywh box of each annotation id, with None for an unknown id."""
    annotations = chain.from_iterable(_coco(file).annotations for file in filter(is_coco, result.truth))
    by_id = {str(annotation.id): annotation for annotation in annotations}
    matches = [by_id.get(annotation_id or "") for annotation_id in ids]
    image_ids = [str(match.image_id) if match else None for match in matches]
    return image_ids, [match.bbox if match else None for match in matches]


def is_coco(file: File) -> bool:
    """Return whether a file holds images or annotations in COCO's format."""
    if not file.name.endswith(".json") or is_json_lines(file.head(_BYTES_TO_DETECT_JSON_LINES)):
        return False
    coco = _coco(file)
    return bool(coco.images or coco.annotations)


@lru_cache(maxsize=4)
def _coco(file: File) -> _Coco:
    """Read a file's COCO images and annotations. It is cached, as all results of a batch use the same large files."""
    content = read_json(file, _Coco | list[msgspec.Raw])  # type: ignore[arg-type]
    return content if isinstance(content, _Coco) else _Coco()  # A list is some other kind of file.
