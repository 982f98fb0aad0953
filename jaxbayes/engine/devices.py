"""What differs between a CPU and an accelerator, and how programs are compiled."""

import threading
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

Effort = Literal["least", "light", "full"]

# Measured on jax 0.10.1 and 0.12.2. Level 1 cuts a third off compiling NUTS and runs as fast as
# the default. YNNPACK fusions are three times slower than plain loops on cache-sized blocks.
# Without the fusion emitters, 0.10.1 compiles a third faster, and sums rows half as fast.
_FULL = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
_LIGHT = _FULL | {"xla_cpu_use_fusion_emitters": False}
_CPU_OPTIONS = {
    "full": _FULL,
    "light": _LIGHT,
    "least": _LIGHT | {"xla_backend_optimization_level": 0},
}


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def compile_program(lowered: Any, effort: Effort = "full") -> Any:
    """Less effort suits a program that takes longer to compile than it will ever run."""
    options = _CPU_OPTIONS[effort]
    while True:
        try:
            with jax.enable_x64(True):
                return lowered.compile(None if on_accelerator() else options)
        except jax.errors.JaxRuntimeError as error:
            # Each release of XLA knows only some of the options, and they only tune speed.
            known = {name: value for name, value in options.items() if name not in str(error)}
            if known == options:
                raise
            options = known


def compiled_on_demand(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` from NumPy to NumPy in float64, compiled once for each shape, from any thread."""
    programs: dict[Any, Any] = {}
    compiling = threading.Lock()

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with jax.enable_x64(True):
            with compiling:
                if key not in programs:
                    programs[key] = compile_program(jax.jit(function).lower(*arguments))
            return jax.tree.map(np.asarray, programs[key](*arguments))

    return call
