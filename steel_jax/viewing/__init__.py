"""Pictures, videos, and 3D replays for notebooks and browsers. Saving and replaying need the `viewer` extra."""

from steel_jax.viewing.images import Renderer
from steel_jax.viewing.replay import Animation, show

__all__ = ["Animation", "Renderer", "show"]
