"""The term that makes a sample of rows stand for all of them near a mode."""

from typing import NamedTuple

import numpy as np

from jaxbayes.engine.transforms import Array


class Coordinates(NamedTuple):
    """Coordinates that are linear in what the rows are given, such as a variance.

    Near a bound, the density of the rows is close to quadratic in those, but not in the position.
    """

    of_position: Array  # (position, coordinate)
    of_inputs: Array  # (input, coordinate)

    @classmethod
    def tangent(cls, jacobian: np.ndarray, scale: np.ndarray) -> "Coordinates":
        """They move as the position does where the inputs have that Jacobian."""
        whitened = np.nan_to_num(jacobian @ scale, posinf=0.0, neginf=0.0)
        units = np.linalg.norm(whitened, axis=1) + 1e-300
        inverse = scale @ np.linalg.pinv(whitened / units[:, None], rcond=1e-8)
        of_inputs = np.where(units > 1e-200, inverse / units, 0.0).T
        return cls(np.eye(len(scale)) - jacobian.T @ of_inputs, of_inputs)

    def at(self, positions: Array, inputs: Array) -> Array:
        return positions @ self.of_position + inputs @ self.of_inputs


class Quadratic(NamedTuple):
    """A term added to a density: `value + slope.d + d.curvature.d / 2`, with d from `centre`."""

    centre: Array
    value: Array
    slope: Array
    curvature: Array
    coordinates: Coordinates | None = None  # or else it is in the position

    @classmethod
    def through(cls, points: np.ndarray, value: float, slopes: np.ndarray) -> "Quadratic":
        """It has `value` at the first point. With only that point, it is linear."""
        curvature = np.zeros((points.shape[1],) * 2)
        if len(points) > 1:
            curvature = np.linalg.solve(points[1:] - points[0], slopes[1:] - slopes[0])
        return cls(points[0], value, slopes[0], (curvature + curvature.T) / 2)

    def at(self, points: Array) -> tuple[Array, Array]:
        offsets = points - self.centre
        bend = offsets @ self.curvature
        return self.value + (offsets * (self.slope + bend / 2)).sum(axis=-1), self.slope + bend
