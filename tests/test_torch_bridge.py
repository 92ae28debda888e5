"""The bridge against PyTorch's own derivatives of the same function."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from tests import scenes

torch = pytest.importorskip("torch")
bridge = pytest.importorskip("steel_jax.torch_bridge")
to_torch = bridge.to_torch


def written_with(sin):
    def function(x, rest):
        return {"value": (x**3 * sin(rest["y"] * x) * rest["count"]).sum(), "count": rest["count"] + 1, "same": x}

    return function


def in_forward_mode(f, x):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(f(torch.autograd.forward_ad.make_dual(x, x + 1))).tangent


TRANSFORMS = {
    "hessian": torch.autograd.functional.hessian,
    "jvp by two backward passes": lambda f, x: torch.autograd.functional.jvp(f, x, x + 1)[1],
    "forward mode": in_forward_mode,
    "func.hessian": lambda f, x: torch.func.hessian(f)(x),
    "third order": lambda f, x: torch.func.jacrev(torch.func.hessian(f))(x),
    "vmap of grad": lambda f, x: torch.func.vmap(torch.func.grad(f), 1)(torch.stack([x, 2 * x, -x], 1)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_order_and_mode_is_pytorchs(name):
    def transformed(function):
        def f(x):
            results = function(x, {"y": x.flip(0), "count": torch.tensor(2, dtype=torch.int32)})
            return results["value"] * results["count"] + results["same"].prod()

        return TRANSFORMS[name](f, torch.tensor([2.0, -0.7]))

    found, expected = transformed(to_torch(written_with(jnp.sin))), transformed(written_with(torch.sin))
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)


def test_unused_result_with_no_slope_leaves_the_gradient_finite():
    x = torch.zeros((), requires_grad=True)
    to_torch(lambda x: (2 * x, jnp.sqrt(x)))(x)[0].backward()
    assert x.grad == 2


def test_later_writes_to_an_argument_change_no_gradient():
    x, buffer = torch.tensor(2.0, requires_grad=True), torch.tensor(3.0)
    value, key = to_torch(lambda x, y, key: (x * y, key))(x, buffer, jax.random.key(1))
    buffer.zero_()
    value.backward()
    assert x.grad == 3
    assert key == jax.random.key(1)


def test_results_and_gradients_are_on_the_tensors_devices_where_jax_is_not(monkeypatch):
    def to(x, device):
        """The device "meta" stands in for a GPU. A tensor there keeps the numbers that it was sent, or reads as 1."""
        numbers = getattr(x, "numbers", torch.ones(x.shape)) if x.is_meta else x
        if str(device) == "cpu":
            return numbers
        sent = torch.empty_like(x, device=device)
        sent.numbers = numbers
        return sent

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda x: to(x, "cpu"))
    near, far = torch.tensor([2.0, 3.0], requires_grad=True), torch.ones(2, device="meta", requires_grad=True)
    value = to_torch(lambda near, far: near**2 * far)(near, far)
    value.sum().backward()
    assert value.is_meta and far.grad.is_meta
    assert value.cpu().tolist() == [4, 9] and near.grad.tolist() == [4, 6]
    assert in_forward_mode(to_torch(jnp.sin), far.detach()).is_meta


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_results_and_gradients_come_back_to_the_cpu_from_jaxs_gpu(dtype, monkeypatch):
    class OnGpu:
        def __init__(self, array):
            self.dtype, self.__array__ = array.dtype, np.asarray(array).__array__
            self.devices = lambda: [types.SimpleNamespace(platform="gpu", id=0)]

    convert = bridge._to_torch
    monkeypatch.setattr(bridge, "_to_torch", lambda array, device: convert(OnGpu(array), device))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    x = torch.tensor([2.0, 3.0], dtype=getattr(torch, dtype), requires_grad=True)
    value = to_torch(lambda x: (x**2).sum())(x)
    value.backward()
    assert value.is_cpu and value.dtype == x.dtype and value == 13
    assert x.grad.tolist() == [4, 6]


@pytest.mark.slow
def test_second_derivative_of_a_flight_is_its_closed_form():
    model = model_from_newton(scenes.dropped("sphere", (0.1,), 5.0))

    def range_squared(speed):
        state = model.state().replace(joint_qd=model.joint_qd.at[0].set(speed))
        return sj.rollout(model, state, model.control(), 0.01, steps=30)[0].joint_q[0] ** 2

    assert torch.func.hessian(to_torch(range_squared))(torch.tensor(2.0)) == pytest.approx(2 * 0.3**2, rel=1e-4)
