"""What differs between a CPU and an accelerator, and how programs are compiled."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# Measured on jax 0.10.1 and 0.12.2. Level 1 cuts a third off compiling NUTS and runs as fast.
# YNNPACK fusions are three times slower than plain loops on cache-sized blocks.
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def compile_program(lowered: Any) -> Any:
    with jax.enable_x64(True):
        try:
            return lowered.compile(None if on_accelerator() else _CPU_OPTIONS)
        except jax.errors.JaxRuntimeError as error:
            # XLA retires options between releases, and they only tune speed.
            if not any(option in str(error) for option in _CPU_OPTIONS):
                raise
            return lowered.compile()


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
