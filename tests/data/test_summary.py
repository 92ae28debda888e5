import mujoco
import pytest

from steel_jax.adapters import model_from_mujoco


@pytest.mark.parametrize(
    ("names", "shown"),
    [([], "none"), (["a", "b"], "a, b"), (["", "", ""], "3 unnamed"), (["", "b", ""], "b; 2 unnamed")],
)
def test_printed_model_names_its_actuators_and_counts_those_with_no_name(names, shown):
    motors = "".join(f'<motor name="{name}" joint="hinge"/>' for name in names)
    body = '<body><joint name="hinge"/><geom size="0.1"/></body>'
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{body}</worldbody><actuator>{motors}</actuator></mujoco>")
    assert f"  actuators  {shown}" in str(model_from_mujoco(spec)).splitlines()
