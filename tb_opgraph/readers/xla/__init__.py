"""XLA's compiled programs, and which op of the framework each instruction works for."""
