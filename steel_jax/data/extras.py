"""What a robot file holds besides physics: its time step, looks and sensors. No step reads them."""

import dataclasses

import numpy as np
from jax import Array

from steel_jax.data.record import Record, leaf, static
from steel_jax.data.tables import Tables, empty


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Catalog(Tables):
    """The static part of `Extras`. A visual is any geom of the file, whether it collides or not."""

    FLOAT_FIELDS = ("mesh_vertices",)

    visual_label: tuple[str, ...]
    visual_type: np.ndarray
    """A `ShapeType`."""
    visual_body: np.ndarray
    visual_shape: np.ndarray
    """The model's shape for the same geom, or -1."""
    visual_group: np.ndarray
    """MuJoCo's viewer shows groups 0 to 2."""
    visual_mesh: np.ndarray
    """Which mesh a visual is, or -1. A height field's heights are those of its shape."""
    mesh_vertices: np.ndarray
    mesh_triangles: np.ndarray
    mesh_start: np.ndarray
    """Each mesh's first triangle, and a last entry for the total."""
    sensor_label: tuple[str, ...]
    sensor_type: tuple[str, ...]
    """The name in MuJoCo's `mjtSensor`, in lower case and without its prefix, such as "gyro"."""
    sensor_object: tuple[str, ...]
    """What it measures, as a kind and a label, such as "site robot/worldbody/base/imu". Empty for nothing."""
    sensor_reference: tuple[str, ...]
    sensor_size: np.ndarray
    sensor_settings: np.ndarray
    """MuJoCo's `sensor_intprm`."""
    sensor_body: np.ndarray = empty(2)
    """[sensor, 2]: the bodies that carry its object and its reference."""

    def __repr__(self) -> str:
        return f"Catalog(visual_count={self.visual_count}, sensor_count={self.sensor_count})"

    @property
    def visual_count(self) -> int:
        return len(self.visual_label)

    @property
    def sensor_count(self) -> int:
        return len(self.sensor_label)


class Extras(Record):
    catalog: Catalog = static()
    timestep: Array = leaf()
    """[s]: the step that the file was tuned for."""
    visual_transform: Array = leaf("visual", 7)
    visual_scale: Array = leaf("visual", 3)
    visual_rgba: Array = leaf("visual", 4)
    sensor_noise: Array = leaf("sensor")
    sensor_cutoff: Array = leaf("sensor")
    sensor_delay: Array = leaf("sensor")
    sensor_interval: Array = leaf("sensor", 2)
    """[s]: period and phase."""
    sensor_frame: Array | None = leaf("sensor", 2, 7, default=None)
    sensor_offset: Array | None = leaf("sensor", default=None)
