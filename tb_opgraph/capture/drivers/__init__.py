"""The public ways in. Each tells a capture's window where a step begins and ends."""
