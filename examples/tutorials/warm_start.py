"""A stack of eight boxes sags when the solve is cut short. Starting from the last impulses fixes that."""

from typing import Any

import jax

import steel_jax as sj
from examples.tutorials import common, scenes
from steel_jax.adapters import model_from_newton

VARIANTS: dict[str, dict[str, Any]] = {
    "4 cold": {"iterations": 4},
    "12 cold": {"iterations": 12},
    "4 warm": {"iterations": 4, "contact_warmstart": True},
    "4 warm, decay 0.9": {"iterations": 4, "contact_warmstart": True, "contact_warmstart_decay": 0.9},
}


def sag_mm(run: common.Trajectory) -> Any:
    return 1e3 * (0.75 - run.body_q[:, -1, 2])


def main() -> None:
    folder = common.output_folder(__doc__)
    curves = {name: sag_mm(common.native(scenes.stack(), 4.0, **options)) for name, options in VARIANTS.items()}
    for name, sag in curves.items():
        print(f"{name:18} sag {sag[480:].mean():.1f} mm, spread {sag[480:].std():.2f} mm, over the last 2 s")
    common.plot(folder / "warm_start.png", {"sag of the top box [mm]": curves})
    model = model_from_newton(scenes.stack().finalize())

    def early_sag(baumgarte: float) -> jax.Array:
        return sag_mm(common.simulate(model, 0.25, sj.Options(iterations=4, baumgarte=baumgarte))[1])[-1]

    print(f"d(sag at 0.25 s, 4 cold) / d(baumgarte) = {jax.jit(jax.grad(early_sag))(0.2):.1f} mm")


if __name__ == "__main__":
    main()
