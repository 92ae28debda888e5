"""One step: its stages, the order of its sweeps, impacts, sleeping and flags."""
