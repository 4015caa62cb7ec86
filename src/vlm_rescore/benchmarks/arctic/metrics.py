"""Compute ARCTIC's 13 metrics for one sequence. A frame that is not valid for a metric has NaN."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from vlm_rescore.benchmarks.arctic.geometry import Hand, Motion, Shape, axis_angles, distances_both_ways
from vlm_rescore.benchmarks.arctic.sequences import Sequence
from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal

BY_TASK = {
    "pose": ("aae", "mpjpe/ra/h", "mrrpe/r/l", "mrrpe/r/o", "success_rate/0.05", "cdev/ho", "mdev/h", "acc/h", "acc/o"),
    "field": ("avg/ho", "avg/oh", "acc/ho", "acc/oh"),
}
KEYS = (*BY_TASK["pose"], *BY_TASK["field"])
MM = 1000
FPS = 30
CONTACT = 0.003
"""The distance in metres within which a hand touches the object."""
FIELD_CAP = 0.1
"""The distance in metres at which an interaction field is cut off."""
MIN_WINDOW = 15
"""The least number of frames in a contact window."""


class _Scene:
    """Both hands and the object in every frame, from the predictions (`pred`) or the ground truth (`targets`)."""

    def __init__(self, arrays: Mapping[str, Floats], source: str, hands: Mapping[str, Hand], shape: Shape) -> None:
        self.radian = arrays[f"{source}.object.radian"]
        self.object = Motion(shape, self.radian, arrays[f"{source}.object.rot"], arrays[f"{source}.object.cam_t"])
        self.vertices: dict[str, Floats] = {}
        self.joints: dict[str, Floats] = {}
        for side, hand in hands.items():
            pose, beta, translation = (arrays[f"{source}.mano.{part}.{side}"] for part in ("pose", "beta", "cam_t"))
            # A pose with four dimensions is given as rotation matrices.
            pose = axis_angles(pose) if pose.ndim == 4 else pose
            self.vertices[side], self.joints[side] = hand.posed(pose, beta, translation)


def measure(sequence: Sequence, hands: Mapping[str, Hand], shape: Shape) -> tuple[dict[str, Floats], dict[str, float]]:
    """Return each metric's value in every frame, and the motion deviation in each contact window.

    As in ARCTIC's own keys, `r` and `l` stand for the right and the left hand, and `o` for the object.
    """
    arrays = sequence.arrays
    valid = {"o": arrays["targets.is_valid"] != 0}
    valid |= {side[0]: valid["o"] & (arrays[f"targets.{side}_valid"] != 0) for side in ("right", "left")}
    truth = _Scene(arrays, "targets", hands, shape)
    frames: dict[str, Floats] = {}
    windows: dict[str, float] = {}
    if "pose" in sequence.tasks:
        frames, windows = _pose_metrics(_Scene(arrays, "pred", hands, shape), truth, valid)
    if "field" in sequence.tasks:
        frames |= _field_metrics(sequence, truth, valid)
    return frames, windows


def _pose_metrics(
    predicted: _Scene, truth: _Scene, valid: Mapping[str, Mask]
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Return the pose task's metrics for every frame, and the motion deviation in each contact window.

    The keys are ARCTIC's: articulation angle error (`aae`), root-aligned joint error (`mpjpe`), relative root position
    error (`mrrpe`), contact deviation (`cdev`) and acceleration error (`acc`). `success_rate` is the percentage of
    root-aligned object vertices that are off by less than 5% of the object's diameter. In these keys and in `valid`,
    `r` and `l` are the right and the left hand, `h` is their mean, `o` is the object, and `ra` is root-aligned.
    """
    root_error = {side: predicted.joints[side][:, 0] - truth.joints[side][:, 0] for side in "rl"}
    root_error["o"] = predicted.object.root - truth.object.root
    object_error = predicted.object.vertices - truth.object.vertices - root_error["o"][:, None]
    is_close = _length(object_error) < 0.05 * truth.object.shape.diameter
    joint_errors, accelerations, deviations = [], [], []
    windows: dict[str, float] = {}
    for side in "rl":
        offset = root_error[side][:, None]
        joint_error = _length(predicted.joints[side] - truth.joints[side] - offset).mean(axis=1)
        joint_errors.append(_nan_unless(valid[side], joint_error))
        accelerations.append(_acceleration(predicted.vertices[side] - truth.vertices[side] - offset, valid[side]))
        deviation, side_windows = _contact_metrics(predicted, truth, side, valid[side])
        deviations.append(deviation)
        windows |= side_windows
    return {
        "aae": _nan_unless(valid["o"], np.degrees(np.abs(predicted.radian - truth.radian))),
        "mpjpe/ra/h": MM * _mean_of_hands(joint_errors),
        "mrrpe/r/l": MM * _nan_unless(valid["r"] & valid["l"], _length(root_error["l"] - root_error["r"])),
        "mrrpe/r/o": MM * _nan_unless(valid["r"], _length(root_error["o"] - root_error["r"])),
        "success_rate/0.05": _nan_unless(valid["o"], 100 * is_close.mean(axis=1)),
        "cdev/ho": MM * _mean_of_hands(deviations),
        "acc/h": _mean_of_hands(accelerations),
        "acc/o": _acceleration(object_error, valid["o"]),
    }, windows


def _contact_metrics(predicted: _Scene, truth: _Scene, side: str, valid: Mask) -> tuple[Floats, dict[str, float]]:
    """Return one hand's contact deviation in each frame, in metres, and its motion deviation in each window, in mm.

    Both follow the pairs of a hand vertex and an object vertex that touch in the ground truth. The first measures how
    far apart they are in the prediction, and the second how much they slide against each other. A window is a long
    contact at one spot of the object, and its key is `<side><hand vertex>@<first frame>`.
    """
    hand, object_vertices = predicted.vertices[side], predicted.object.vertices
    # Only distances up to CONTACT are used, so the search can stop at any radius beyond that.
    distances, nearest = truth.object.nearest(truth.vertices[side], within=2 * CONTACT)
    frame, vertex = np.nonzero(distances <= CONTACT)
    gaps = _length(hand[frame, vertex] - object_vertices[frame, nearest[frame, vertex]])
    total_gap = np.bincount(frame, gaps, len(distances))
    contacts = np.bincount(frame, minlength=len(distances))
    deviation = _nan_unless(valid & (contacts > 0), total_gap / np.maximum(contacts, 1))
    windows = {}
    for hand_vertex, object_vertex, span in contact_windows(distances, nearest, truth.object.vertices[0]):
        slide = np.diff(hand[span, hand_vertex] - object_vertices[span, object_vertex], axis=0)
        is_valid_step = valid[span][1:] & valid[span][:-1]
        mean_slide = float(_length(slide)[is_valid_step].mean()) if is_valid_step.any() else np.nan
        windows[f"{side}{hand_vertex}@{span.start}"] = MM * mean_slide
    return deviation, windows


def contact_windows(
    distances: Floats, nearest: Indices, first_frame_vertices: Floats
) -> Iterator[tuple[int, int, slice]]:
    """Yield the hand vertex, the object vertex and the frames of each long contact at one spot of the object.

    `distances` and `nearest` give the nearest object vertex for each frame and hand vertex.
    """
    touches = (distances < CONTACT).T.astype(np.int8)
    # Along each hand vertex's frames, the difference is 1 where a contact starts and -1 just after it ends.
    edges = np.diff(touches, axis=1, prepend=0, append=0)
    (vertices, starts), (_, stops) = np.nonzero(edges == 1), np.nonzero(edges == -1)
    # A contact that lasts to the final frame is not counted.
    is_complete_window = (stops - starts >= MIN_WINDOW) & (stops < len(distances))
    # The official code leaves out the upper triangle of the pairs of the first 15 frames, however long the window is.
    masked_rows, masked_columns = np.triu_indices(MIN_WINDOW)
    for vertex, start, stop in np.stack([vertices, starts, stops], axis=1)[is_complete_window].tolist():
        spots, spot_of_frame, frame_counts = np.unique(
            nearest[start:stop, vertex], return_inverse=True, return_counts=True
        )
        # The contact stays at one spot if the touched object vertices are close, on average over pairs of frames.
        separations = _length(first_frame_vertices[spots, None] - first_frame_vertices[spots])
        sum_of_all_pairs = frame_counts @ separations @ frame_counts
        sum_of_masked_pairs = separations[spot_of_frame[masked_rows], spot_of_frame[masked_columns]].sum()
        pair_count = (stop - start) ** 2 - len(masked_rows)
        if (sum_of_all_pairs - sum_of_masked_pairs) / pair_count <= CONTACT:
            most_touched_spot = int(spots[frame_counts.argmax()])
            yield vertex, most_touched_spot, slice(start, stop)


def _field_metrics(sequence: Sequence, truth: _Scene, valid: Mapping[str, Mask]) -> dict[str, Floats]:
    """Return the mean error (`avg`) and the acceleration error (`acc`) of the interaction fields in every frame.

    A field gives each vertex's distance to the other mesh: `ho` from a hand to the object, and `oh` the reverse.
    In the predictions' keys and in `valid`, `r` and `l` are the right and the left hand, and `o` is the object.
    Both mean errors count the frames with a valid object. An acceleration counts those in which the mesh that its
    field starts from is valid.
    """
    values: dict[str, list[Floats]] = {key: [] for key in BY_TASK["field"]}
    for side in "rl":
        from_hand, from_object = distances_both_ways(truth.vertices[side], truth.object.vertices, FIELD_CAP)
        for direction, field, is_mesh_valid in (("ho", from_hand, valid[side]), ("oh", from_object, valid["o"])):
            key = direction.replace("h", side)
            # Any predictions beyond the mesh's last vertex are ignored.
            predicted = sequence.arrays[f"pred.dist.{key}"][:, : field.shape[1]]
            if predicted.shape != field.shape:
                given, needed = predicted.shape[1], field.shape[1]
                detail = f"pred.dist.{key} has {given:,} vertices, but the {sequence.object_name} has {needed:,}"
                raise Refusal(
                    Cause.WRONG_LENGTH, sequence.at, detail, "Predict a distance for every vertex of the object."
                )
            values[f"avg/{direction}"].append(MM * _nan_unless(valid["o"], np.abs(predicted - field).mean(axis=1)))
            values[f"acc/{direction}"].append(_acceleration((predicted - field)[..., None], is_mesh_valid))
    return {key: _mean_of_hands(hands) for key, hands in values.items()}


def _length(vectors: Floats) -> Floats:
    """Return the Euclidean length along the last axis."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def _nan_unless(valid: Mask, values: Floats) -> Floats:
    return np.where(valid, values, np.nan)


def _mean_of_hands(hands: list[Floats]) -> Floats:
    """Return the mean of the hands that are valid in each frame."""
    right, left = hands
    return np.where(np.isnan(right), left, np.where(np.isnan(left), right, (right + left) / 2))


def _acceleration(error: Floats, valid: Mask) -> Floats:
    """Return the mean size of the error's second derivative, at frames that are valid along with both neighbours."""
    values = np.full(len(valid), np.nan)
    sizes = _length(np.diff(error, n=2, axis=0)).mean(axis=1) * FPS**2
    values[1:-1] = _nan_unless(valid[:-2] & valid[1:-1] & valid[2:], sizes)
    return values
