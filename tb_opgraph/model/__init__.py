"""Plain typed data. Imports nothing else of the project."""
