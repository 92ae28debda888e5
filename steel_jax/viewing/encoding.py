"""A scene as an image, a GIF or a video. Pillow and PyAV encode them."""

import importlib
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from steel_jax.viewing.painting import paint
from steel_jax.viewing.scene import Scene


def optional(module: str, purpose: str) -> Any:
    """Import a module of the `viewer` extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'{purpose} needs steel_jax installed with its extra, ".[viewer]" ({error})') from error


def write_still(file: BinaryIO, scene: Scene, kind: str) -> None:
    """The last frame, in Pillow's format `kind`."""
    optional("PIL.Image", "an image").fromarray(paint(scene, -1)).save(file, kind, quality=92)


def write_gif(file: BinaryIO, scene: Scene, period: float) -> None:
    """A GIF that loops. All frames share a palette, since one for each would flicker."""
    pillow, count = optional("PIL.Image", "a GIF"), len(scene.targets)
    samples = {frame: paint(scene, frame) for frame in {*np.linspace(0, count - 1, 6).astype(int).tolist()}}
    palette = pillow.fromarray(np.vstack([*samples.values()])).quantize(255, pillow.Quantize.MAXCOVERAGE, kmeans=1)
    images = (pillow.fromarray(samples[x] if x in samples else paint(scene, x)) for x in range(count))
    first, *rest = (image.quantize(palette=palette, dither=pillow.Dither.NONE) for image in images)
    # A GIF counts in hundredths of a second. Rounding the times, not the delays, keeps its length right.
    delays = (10 * np.diff(np.rint(100 * period * np.arange(count + 1)))).tolist()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=delays if rest else delays[0], loop=0)


def write_mp4(file: BinaryIO, scene: Scene, period: float) -> None:
    """H.264 in 4:2:0, which every player opens. That needs even sizes, so an odd one gains a pixel."""
    av, view = optional("av", "an MP4"), scene.view
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", 1 / Fraction(period).limit_denominator(10_000), {"crf": "18"})
        codec = stream.cctx
        codec.width, codec.height, codec.pix_fmt = view.width + view.width % 2, view.height + view.height % 2, "yuv420p"
        for frame in range(len(scene.targets)):
            pixels = np.pad(paint(scene, frame), ((0, view.height % 2), (0, view.width % 2), (0, 0)), "edge")
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
