"""The callback for the LiteLLM proxy. LiteLLM imports it in each worker, while that reads the config."""

from .hooks import Callback
from .proxy import Proxy

callback = Callback(Proxy())
