"""What a robot file holds besides physics: its time step, looks and sensors. No step reads them."""

import dataclasses

import numpy as np
from jax import Array

from steel_jax.data.record import Record, leaf, static
from steel_jax.data.tables import Tables, empty


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Catalog(Tables):
    """The static part of `Extras`: names, kinds and meshes, in read-only NumPy arrays.

    A visual is a geom of the file, whether it collides or not.

    Attributes:
        visual_label: [visual]. Each one's name.
        visual_type: [visual]. A `ShapeType`.
        visual_body: [visual]. The body that carries it, or -1 for the world.
        visual_shape: [visual]. The model's shape for the same geom, or -1.
        visual_group: [visual]. MuJoCo's geom group. Its viewer shows groups 0 to 2.
        visual_mesh: [visual]. Which mesh it is, or -1. A height field's heights are those of its shape.
        mesh_vertices: [vertex, 3] in m. Those of all meshes, each in its visual's frame at scale 1.
        mesh_triangles: [triangle, 3]. Indices into `mesh_vertices`.
        mesh_start: [mesh + 1]. Each mesh's first triangle, and then the total.
        sensor_label: [sensor]. Each one's name, which may be empty.
        sensor_type: [sensor]. The name in MuJoCo's `mjtSensor`, in lower case and without its prefix, such as "gyro".
        sensor_object: [sensor]. What it measures, as a kind and a label, such as "site robot/worldbody/base/imu".
            It is empty for nothing.
        sensor_reference: [sensor]. The frame that it measures against, in the same form.
        sensor_size: [sensor]. Its number of channels.
        sensor_settings: [sensor, setting]. MuJoCo's `sensor_intprm`.
        sensor_body: [sensor, 2]. The bodies that carry its object and its reference; see `Extras.sensor_frame`.
        late_sensors: [n]. The sensors that have a delay or an interval.
    """

    FLOAT_FIELDS = ("mesh_vertices",)

    visual_label: tuple[str, ...]
    visual_type: np.ndarray
    visual_body: np.ndarray
    visual_shape: np.ndarray
    visual_group: np.ndarray
    visual_mesh: np.ndarray
    mesh_vertices: np.ndarray
    mesh_triangles: np.ndarray
    mesh_start: np.ndarray
    sensor_label: tuple[str, ...]
    sensor_type: tuple[str, ...]
    sensor_object: tuple[str, ...]
    sensor_reference: tuple[str, ...]
    sensor_size: np.ndarray
    sensor_settings: np.ndarray
    sensor_body: np.ndarray = empty(2)
    late_sensors: np.ndarray = empty()

    def __repr__(self) -> str:
        return f"Catalog(visual_count={self.visual_count}, sensor_count={self.sensor_count})"

    @property
    def visual_count(self) -> int:
        """The number of visuals."""
        return len(self.visual_label)

    @property
    def sensor_count(self) -> int:
        """The number of sensors."""
        return len(self.sensor_label)


class Extras(Record):
    """What a robot file holds besides physics. It is saved with the model, and `sensors.from_file` reads the sensors.

    Attributes:
        catalog: The names and kinds of the visuals and sensors, and the meshes.
        timestep: A scalar in s. The step that the file was tuned for.
        visual_transform: [visual, 7]. A position in m and an xyzw quaternion, in the frame of the visual's body.
        visual_scale: [visual, 3]. As `Model.shape_scale`.
        visual_rgba: [visual, 4]. Red, green, blue and opacity, from 0 to 1.
        sensor_noise: [sensor], in the reading's unit. The standard deviation of its noise, which is not simulated.
        sensor_cutoff: [sensor], in the reading's unit. The largest magnitude that it reads, or 0 for no limit.
        sensor_delay: [sensor] in s.
        sensor_interval: [sensor, 2] in s. The period and phase of its samples.
        sensor_frame: [sensor, 2, 7]. The poses of its object and its reference in `Catalog.sensor_body`, where they
            are bodies, geoms or cameras. A site's pose is in the model.
        sensor_offset: [sensor] in m or rad. What is added to its reading: a joint's `ref`, which `joint_q` leaves out.
        sensor_camera: [sensor, 4] in pixels. For a projection: the camera's focal lengths, and the middle of its image.
        magnetic: [3] in T and world axes. The magnetic field.
    """

    catalog: Catalog = static()
    timestep: Array = leaf()
    visual_transform: Array = leaf("visual", 7)
    visual_scale: Array = leaf("visual", 3)
    visual_rgba: Array = leaf("visual", 4)
    sensor_noise: Array = leaf("sensor")
    sensor_cutoff: Array = leaf("sensor")
    sensor_delay: Array = leaf("sensor")
    sensor_interval: Array = leaf("sensor", 2)
    sensor_frame: Array | None = leaf("sensor", 2, 7, default=None)
    sensor_offset: Array | None = leaf("sensor", default=None)
    sensor_camera: Array | None = leaf("sensor", 4, default=None)
    magnetic: Array | None = leaf(3, default=None)
