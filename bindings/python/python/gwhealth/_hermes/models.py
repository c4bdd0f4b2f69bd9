"""Gives the models that hermes-agent calls the names that they have in its config."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit


class Model(NamedTuple):
    """An entry of the config, or the target of a call."""

    name: str
    provider: str
    base_url: str

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "Model":
        name, provider = entry.get("default") or entry.get("model"), entry.get("provider")
        base_url = str(entry.get("base_url") or "").rstrip("/")
        return cls(str(name or ""), "" if provider in (None, "auto") else str(provider), base_url)

    @property
    def id(self) -> str:
        has_prefix = not self.provider or self.name.startswith(f"{self.provider}/")
        return self.name if has_prefix else f"{self.provider}/{self.name}"

    @property
    def host(self) -> str | None:
        """Of a URL only the host and port are used, since the rest may hold a secret."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2] or None

    @property
    def bare_name(self) -> str:
        """hermes-agent drops a vendor's prefix, and turns dots into dashes, for some providers."""
        return self.name.rpartition("/")[2].replace(".", "-").lower()


class Models:
    """The default model, and then its fallbacks."""

    def __init__(self, default: Mapping[str, Any] | str, fallbacks: Sequence[Mapping[str, Any]]) -> None:
        first = Model.of({"model": default} if isinstance(default, str) else default)
        self.chain = [first, *map(Model.of, fallbacks)] if first.name else []
        self.ids = list(dict.fromkeys(model.id for model in self.chain))

    def entry_for(self, called: Model) -> Model | None:
        """Among entries for the same model, the address and then the provider decide."""
        same = [model for model in self.chain if model.bare_name == called.bare_name]
        return max(
            same,
            key=lambda model: (model.base_url == called.base_url, model.provider == called.provider),
            default=None,
        )
