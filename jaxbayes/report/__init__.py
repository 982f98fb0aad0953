"""Results for people and other programs. No JAX."""
