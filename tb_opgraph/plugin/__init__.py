"""The TensorBoard plugin: thin routes that feed the page."""

from tb_opgraph.plugin.host import OpGraphPlugin

__all__ = ["OpGraphPlugin"]
