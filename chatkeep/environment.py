"""The CHATKEEP_ variables."""

from importlib.util import find_spec
from typing import Any, Literal

from platformdirs import user_data_path
from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Environment(BaseSettings):
    """What the command and Studio read. Of these, the library reads only CHATKEEP_DB."""

    model_config = SettingsConfigDict(env_prefix="CHATKEEP_", env_ignore_empty=True)

    model: str = "local"
    base_url: str | None = None
    api_key: SecretStr | None = None
    db: str | None = None
    budget: int | None = None
    facts: str = "on"
    embeddings: Literal["local", "off"] | None = None
    timezone: str | None = None
    user: str | None = None  # For the runs of Studio's clients, which name none.
    origins: str = ""  # The other web sites that may use Studio's server.

    @property
    def fact_keys(self) -> bool | list[str]:
        keys = [key.strip() for key in self.facts.split(",") if key.strip()]
        return {"on": True, "off": False}.get(self.facts, keys)

    @property
    def embedder(self) -> Literal["local"] | None:
        """By default, the embedded one wherever the local extra is installed."""
        installed = all(map(find_spec, ("onnx", "onnxruntime", "huggingface_hub", "safetensors")))
        return (
            "local" if self.embeddings == "local" or (installed and not self.embeddings) else None
        )

    @property
    def memory_options(self) -> dict[str, Any]:
        """Those that `Memory` and `create_graph` share."""
        return {
            "db": self.db_or_default(),
            "budget": self.budget,
            "embeddings": self.embedder,
            "facts": self.fact_keys,
            "timezone": self.timezone,
        }

    def db_or_default(self) -> str:
        return self.db or str(user_data_path("chatkeep", appauthor=False) / "chat.db")
