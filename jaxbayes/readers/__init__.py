"""Tables from files and from memory. No JAX."""
