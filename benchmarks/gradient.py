"""Claim: a value and gradient over 1M rows is 13x plain autodiff over an (n, k) array."""

from contextlib import suppress
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.engagement_peers import make_users, noise_options
from benchmarks.harness import in_fresh_process, show, timed


def run(repeats: int, users: int = 1_000_000) -> list[dict[str, Any]]:
    return show(f"Value and gradient, {users:,} rows", in_fresh_process(_compare, users, repeats))


def _compare(users: int, repeats: int) -> list[dict[str, Any]]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    data = make_users(0, users, errors=True)
    target, position = _target(data), np.array([0.1, 0.7, 0.5]).repeat(4)
    x, errors = (np.column_stack([data[f"x{j}{end}"] for j in range(4)]) for end in ("", "_err"))
    arrays = jax.device_put(((x - x.mean(axis=0)) / x.std(axis=0), (errors / x.std(axis=0)) ** 2))

    @jax.jit
    @jax.value_and_grad
    def plain(position: Any, x: Any, known: Any) -> Any:
        centre, loading, scatter = position.reshape(3, 4)
        variance, residual = known + scatter**2, x - centre
        q, b = 1 + (loading**2 / variance).sum(1), (loading * residual / variance).sum(1)
        terms = jnp.log(variance).sum(1) + jnp.log(q) + (residual**2 / variance).sum(1) - b * b / q
        prior = ((centre / 10) ** 2 + loading**2 + scatter**2).sum()
        return -0.5 * (terms.sum() + prior)

    np.testing.assert_allclose(target(position)[1], plain(position, *arrays)[1], rtol=1e-8)
    add = jax.jit(lambda x, known: x.sum() + known.sum())
    calls = {
        "jaxbayes": lambda: target(position),
        "plain autodiff": lambda: plain(position, *arrays),
        "only reading the rows": lambda: add(*arrays),
    }
    seconds = {
        name: np.median(
            [timed(lambda c=c: jax.block_until_ready(c()))[0] for _ in range(7 * repeats)]
        )
        for name, c in calls.items()
    }
    return [
        {
            "method": name,
            "ns a row": 1e9 * taken / users,
            "GB/s": 64 * users / taken / 1e9,
            "times plain autodiff": seconds["plain autodiff"] / taken,
        }
        for name, taken in seconds.items()
    ]


def _target(data: dict[str, np.ndarray]) -> Any:
    """The density over all rows, as a fit hands it to the samplers."""
    from jaxbayes import engagement

    stopped = mock.patch("jaxbayes.engine.api.solve", side_effect=StopIteration)
    with stopped as solve, suppress(StopIteration):
        engagement.fit(data, **noise_options(data), progress=False)
    return solve.call_args.args[1].target
