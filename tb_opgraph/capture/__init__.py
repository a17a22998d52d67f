"""The one-line recorders. Only the folder of a framework imports that framework."""
