"""Pose hands and objects, and measure the distances between them. Lengths are metres, and points are (frames, n, 3)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices, Mask

FINGERTIPS = [744, 320, 443, 554, 671]


def matrices(axis_angles: Floats) -> Floats:
    """Convert axis-angle vectors to rotation matrices."""
    from scipy.spatial.transform import Rotation

    return Rotation.from_rotvec(axis_angles.reshape(-1, 3)).as_matrix().reshape(*axis_angles.shape, 3)


def axis_angles(rotations: Floats) -> Floats:
    """Convert rotation matrices to axis-angle vectors."""
    from scipy.spatial.transform import Rotation

    return Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_rotvec().reshape(rotations.shape[:-1])


@dataclass(frozen=True)
class Hand:
    """A MANO model (Romero, Tzionas and Black, 2017), without PCA."""

    v_template: Floats
    shapedirs: Floats
    posedirs: Floats
    joint_regressor: Floats
    weights: Floats
    hands_mean: Floats
    parents: list[int]
    """The parent of each of the joints 1 to 15."""

    def posed(self, pose: Floats, beta: Floats, translation: Floats) -> tuple[Floats, Floats]:
        """Return MANO's 778 vertices and 21 joints in each frame.

        `pose` has an axis-angle vector for each of 16 joints, the wrist first, and `beta` has the shape coefficients.
        The last 5 of the returned joints are the fingertips, which are taken from the mesh.
        """
        frames = len(pose)
        mean_pose = np.pad(self.hands_mean, (3, 0))  # MANO's mean pose lacks the wrist's three values.
        rotations = matrices((pose.reshape(frames, 48) + mean_pose).reshape(frames, 16, 3))
        shaped = self.v_template + np.tensordot(beta, self.shapedirs, (1, 2))
        rest = self.joint_regressor @ shaped
        # The pose blend shapes depend on the 15 finger joints' rotation matrices, which have 135 entries in all.
        shaped += np.tensordot((rotations[:, 1:] - np.eye(3)).reshape(frames, 135), self.posedirs, (1, 2))
        # Follow the kinematic chain from the wrist, which turns each joint's rotation into a global one.
        joints = rest.copy()
        for joint, parent in enumerate(self.parents, 1):
            bone = rest[:, joint] - rest[:, parent]
            joints[:, joint] = joints[:, parent] + np.einsum("tij,tj->ti", rotations[:, parent], bone)
            rotations[:, joint] = rotations[:, parent] @ rotations[:, joint]
        # Linear blend skinning moves each vertex by the weighted mean of its joints' transforms.
        shifts = joints - np.einsum("tkij,tkj->tki", rotations, rest)
        blended = (self.weights @ rotations.reshape(frames, 16, 9)).reshape(frames, -1, 3, 3)
        vertices = np.einsum("tvij,tvj->tvi", blended, shaped) + self.weights @ shifts
        joints = np.concatenate([joints, vertices[:, FINGERTIPS]], axis=1)
        return vertices + translation[:, None], joints + translation[:, None]


@dataclass(frozen=True)
class Shape:
    """An object of two rigid parts in its rest pose. The top part turns on a hinge along -z."""

    vertices: Floats
    bottom: Mask
    diameter: float


class Motion:
    """An object's vertices in each frame, given its hinge angle `radian`, its rotation and its translation."""

    def __init__(self, shape: Shape, radian: Floats, rot: Floats, translation: Floats) -> None:
        """Pose a hinged object in each frame. `radian` is the hinge angle, and `rot` is an axis-angle rotation."""
        self.shape, self._translation = shape, translation[:, None]
        object_rotations = matrices(rot)
        # Each part has a mask of its vertices and a rotation for each frame. The top one also turns about the hinge.
        self._parts = [
            (shape.bottom, object_rotations),
            (~shape.bottom, object_rotations @ matrices(radian[:, None] * [0, 0, -1.0])),
        ]
        # The object's root is the centroid of its bottom part.
        self.root: Floats = object_rotations @ shape.vertices[shape.bottom].mean(axis=0) + translation
        self.vertices: Floats = np.empty((len(rot), *shape.vertices.shape))
        for members, rotations in self._parts:
            self.vertices[:, members] = shape.vertices[members] @ rotations.swapaxes(1, 2) + self._translation

    def nearest(self, points: Floats, within: float) -> tuple[Floats, Indices]:
        """Return each point's distance to the nearest vertex, which is infinite beyond `within`, and that vertex.

        The points are moved into each part's rest pose, so that one KD-tree for each part serves every frame.
        """
        from scipy.spatial import KDTree

        distances, vertices = np.full(points.shape[:2], np.inf), np.zeros(points.shape[:2], np.intp)
        for members, rotations in self._parts:
            if members.any():
                tree = KDTree(self.shape.vertices[members])
                at_rest = (points - self._translation) @ rotations
                part_distances, index_in_part = map(np.asarray, tree.query(at_rest, distance_upper_bound=within))
                closer = part_distances < distances
                part_vertices = np.flatnonzero(members)
                distances[closer] = part_distances[closer]
                vertices[closer] = part_vertices[index_in_part[closer]]
        return distances, vertices


def distances_both_ways(a: Floats, b: Floats, cap: float) -> tuple[Floats, Floats]:
    """Return the distance from each point of `a` to the nearest of `b` in the same frame, and the reverse, up to `cap`.

    A hand deforms, so a KD-tree would have to be rebuilt for each frame. One matrix product gives all the squared
    distances in both directions, and is faster.
    """
    from_a, from_b = np.empty(a.shape[:2], np.float32), np.full(b.shape[:2], np.inf, np.float32)
    # A row (-2a, |a|^2, 1) of `left` times a column (b, 1, |b|^2) of `right` is |a - b|^2.
    left, right = np.ones((a.shape[1], 5), np.float32), np.ones((5, b.shape[1]), np.float32)
    block_rows = 48  # A block of this size stays in the processor's cache.
    for frame, centre in enumerate(a.mean(axis=1)):
        # Near the origin, 32-bit floats are accurate to a few micrometres.
        points_a, points_b = a[frame] - centre, b[frame] - centre
        left[:, :3], left[:, 3] = -2 * points_a, (points_a**2).sum(axis=1)
        right[:3], right[4] = points_b.T, (points_b**2).sum(axis=1)
        for start in range(0, len(left), block_rows):
            squares = left[start : start + block_rows] @ right
            squares.min(axis=1, out=from_a[frame, start : start + block_rows])
            np.minimum(from_b[frame], squares.min(axis=0), out=from_b[frame])
    return np.sqrt(from_a.astype(float).clip(0, cap**2)), np.sqrt(from_b.astype(float).clip(0, cap**2))
