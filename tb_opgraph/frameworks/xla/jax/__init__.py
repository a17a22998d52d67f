"""What the programs of a JAX step mean. Its compiled program is the only graph that JAX logs."""
