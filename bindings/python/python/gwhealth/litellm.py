"""The LiteLLM proxy's callback: put `gwhealth.litellm.callback` in `litellm_settings.callbacks`."""

from ._litellm import callback

__all__ = ["callback"]
