"""The plugin for hermes-agent, which finds it by the package's entry point."""

from ._hermes import register

__all__ = ["register"]
