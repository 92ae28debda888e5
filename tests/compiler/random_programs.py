"""Seeded programs for the compiler. Values stay of order 1, and no rounding can flip a choice."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from steel_jax.compiler.busy import while_busy
from steel_jax.compiler.tile_min import tile_any

SIZES = (1, 2, 3, 3, 5, 7, 13, 40)


class Program:
    """Called with (shared [40, 3], own [13, 7], wild integers [16]). Each call writes the same program."""

    def __init__(self, seed, *, differentiable=False):
        self.seed, self.differentiable = seed, differentiable

    def __call__(self, args):
        shared, own, self.integers = args
        self.rng, self.signs = np.random.default_rng(self.seed), own.ravel() > 0
        pool = self.grown([shared, own, jnp.asarray(self.rng.normal(size=(5, 3)), own.dtype)], 24, 0)
        return pool[-6:]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def grown(self, pool, count, depth):
        pool = list(pool)
        for _ in range(count):
            makers = [self.arithmetic] * 3 + [self.reduction, self.rearranged, self.gathered, self.scattered]
            makers += [self.loop, self.branch] * (depth < 2)
            pool.append(self.pick(makers)(self.pick(pool[-4:]), pool, depth))
        return pool

    def shaped(self, x, shape):
        """Some of `x`, by a view that may be regular or not."""
        size = int(np.prod(shape))
        if x.shape == shape:
            return x
        if self.rng.random() < 0.3 and len(shape) > 1:
            return jnp.broadcast_to(self.shaped(x, tuple(self.pick((1, n)) for n in shape)), shape)
        if x.size >= size and self.rng.random() < 0.7:
            return x.ravel()[x.size - size :].reshape(shape)
        return x.ravel()[self.rng.integers(x.size, size=shape)]

    def other(self, pool, shape):
        return self.shaped(self.pick([x for x in pool if x.shape == shape] * 3 + pool), shape)

    def arithmetic(self, x, pool, depth):
        if self.rng.random() < 0.3:
            x = self.shaped(x, tuple(self.pick(SIZES) for _ in range(self.rng.integers(4))))
        y, z = self.other(pool, x.shape), self.other(pool, x.shape)
        first, second = (self.shaped(self.signs, x.shape) for _ in range(2))
        return self.pick(
            [
                lambda: jnp.sin(x * y - z),
                lambda: jnp.cos(x - y * z),
                lambda: x / (1 + y**2),
                lambda: jnp.where(first & ~second, x, -y),
                lambda: jnp.where(first | second, 0.5, x) * (first != second),
                lambda: lax.rsqrt(1 + jnp.square(x)) - jnp.sqrt(2 + jnp.sin(y)),
                lambda: jnp.arctan2(x, 2 + jnp.cos(y)),
                lambda: jnp.maximum(x, 0.3 * y + 0.123) - jnp.minimum(z, 0.321),
            ]
        )()

    def reduction(self, x, pool, depth):
        if x.size < 100 and self.rng.random() < 0.5:
            x = x[..., None] * self.other(pool, (self.pick(SIZES),))
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.5)
        if self.rng.random() < 0.2:
            return self.pick([jnp.any, jnp.all])(self.shaped(self.signs, x.shape), axes) * jnp.mean(x, axes)
        return self.pick([jnp.mean] if self.differentiable else [jnp.mean, jnp.min, jnp.max])(x, axes)

    def rearranged(self, x, pool, depth):
        x = jnp.atleast_1d(x if x.size < 600 else x[0])
        axis = int(self.rng.integers(x.ndim))
        return self.pick(
            [
                lambda: jnp.transpose(x, self.rng.permutation(x.ndim)),
                lambda: jnp.flip(x, axis)[::2],
                lambda: jnp.concatenate([x, self.other(pool, x.shape), jnp.ones_like(x)], axis),
                lambda: jnp.stack(jnp.unstack(x, axis=axis)[::-1], -1),
                lambda: lax.pad(x, x.ravel()[0], [(1, -1, 1) if a == axis else (0, 0, 0) for a in range(x.ndim)]),
                lambda: jnp.roll(x, 1, axis),
            ]
        )()

    def index(self, size):
        """Constant or not, and often out of range."""
        shape = self.pick([(), (2,), (9,)])
        if self.rng.random() < 0.3:
            return self.rng.integers(size, size=shape)
        return self.shaped(self.pick([self.integers, self.integers % size]), shape)

    def gathered(self, x, pool, depth):
        x = jnp.atleast_1d(x if x.size < 600 else x[0])
        axis = int(self.rng.integers(x.ndim))
        if self.rng.random() < 0.3:
            return lax.dynamic_slice(x, list(self.shaped(self.integers, (x.ndim,))), [(n + 1) // 2 for n in x.shape])
        if self.rng.random() < 0.3:
            return jnp.take_along_axis(x, self.shaped(self.integers, x.shape), axis, mode="clip")
        return jnp.take(x, self.index(x.shape[axis]), axis, **self.pick([{"mode": "clip"}, {"fill_value": 0.5}]))

    def scattered(self, x, pool, depth):
        x = jnp.atleast_1d(x)
        if self.rng.random() < 0.4:
            values = self.other(pool, tuple(self.pick((1, (n + 1) // 2, n)) for n in x.shape))
            return lax.dynamic_update_slice(x, values, list(self.shaped(self.integers, (x.ndim,))))
        index = self.index(len(x))
        at, values = x.at[index], self.other(pool, (*np.shape(index), *x.shape[1:]))
        ways = [at.add] + [at.min, at.max] * (not self.differentiable) + [at.set] * (not np.shape(index))
        return jnp.sin(self.pick(ways)(values, mode=self.pick(["clip", "drop"])))

    def loop(self, x, pool, depth):
        """Its variables swap, shift and are updated in place, while their old values are still read."""
        seed, x = self.rng.integers(1 << 30), jnp.atleast_1d(x)
        start = x, self.other(pool, x.shape), self.other(pool, x.shape), self.other(pool, (7, 2))

        def turn(carry, number):
            outer, self.rng = self.rng, np.random.default_rng(seed)
            a, b, c, table = carry
            inner = self.grown([*pool[-2:], table[number], a, b, c], 3, depth + 1)
            updated = lax.dynamic_update_index_in_dim(self.pick([a, b]), self.other(inner, a.shape[1:]), number, 0)
            choices = [a, b, c, updated, jnp.roll(c, 1, 0), self.other(inner, a.shape), jnp.sin(a + c)]
            carry = *(self.pick(choices) for _ in range(3)), table.at[number].add(self.other(inner, (2,)))
            self.rng = outer
            return carry, jnp.sin(table[number]) + inner[-1].mean()

        if self.differentiable or self.rng.random() < 0.6:
            last, rows = lax.scan(turn, start, jnp.arange(self.pick((1, 3, 5)), dtype="i"), reverse=bool(seed % 2))
        else:
            turns = self.shaped(self.integers, ()) % 4
            rows, last = while_busy(
                lambda now: now[0] < turns, lambda now: (now[0] + 1, turn(now[1], now[0])[0]), (jnp.int32(0), start)
            )
        return (last[0] - last[1] * 0.5 + last[2] * 0.25 + last[3].mean() + rows.mean(dtype=x.dtype)) / 3

    def branch(self, x, pool, depth):
        needed = self.shaped(self.integers, ()) % 9 == 0
        taken = jax.jit(lambda: self.shaped(self.grown([*pool[-3:], x], 3, depth + 1)[-1], x.shape))
        return lax.cond(tile_any(needed), lambda: jnp.where(needed, taken(), x), lambda: x)


def arguments(worlds, dtype):
    rng = np.random.default_rng(0)
    integers = rng.integers(-3, 15, (worlds, 16))
    integers = np.where(
        rng.random(integers.shape) < 0.1, rng.choice([-(2**31), 2**31 - 1, 10**6], integers.shape), integers
    )
    return rng.normal(size=(40, 3)).astype(dtype), rng.normal(size=(worlds, 13, 7)).astype(dtype), integers.astype("i")
