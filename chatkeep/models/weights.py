"""Finding, downloading and caching the embedded models' files."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils.tqdm import tqdm
from platformdirs import user_cache_path

from chatkeep.errors import ModelError, UsageError
from chatkeep.models.gguf import pack

DEFAULT = "ibm-granite/granite-3.3-2b-instruct"
_PACKABLE = {  # With the files that hold their weights.
    DEFAULT: [f"model-0000{part}-of-00002.safetensors" for part in (1, 2)],
    **{
        f"HuggingFaceTB/SmolLM2-{size}-Instruct": ["model.safetensors"]
        for size in ("135M", "360M", "1.7B")
    },
}
_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")

progress = logging.getLogger("chatkeep.progress")


class _LoggedBar(tqdm):
    """The hub's own progress bar, which also logs for an interface that has no terminal."""

    _bytes = 0.0

    def update(self, n: float | None = 1) -> Any:
        self._bytes += n or 0
        progress.debug("Downloading", extra={"done": self._bytes, "total": self.total})
        return super().update(n)


def locate(name: str) -> Path:
    """`name` is empty, a GGUF file, `owner/repository/file.gguf`, or a repository to pack."""
    name = name or DEFAULT
    if (path := Path(name).expanduser()).is_file():
        return path.resolve()
    if name in _PACKABLE:
        return _packed(name)
    parts = name.replace(":", "/").split("/", 2)
    if len(parts) == 3 and name.endswith(".gguf") and parts[0][:1].isalnum() and parts[1]:
        return download("/".join(parts[:2]), parts[2])
    raise UsageError(
        f"There is no model file {name!r}. After local: give a GGUF file, "
        f"owner/repository/file.gguf on Hugging Face, or one of {', '.join(sorted(_PACKABLE))}."
    )


def _packed(repository: str) -> Path:
    files = [*_DESCRIPTIONS, *_PACKABLE[repository]]
    return converted(repository, files, "Q8_0.gguf", partial(pack, repository))


def converted(
    repository: str,
    files: Sequence[str],
    ending: str,
    convert: Callable[[dict[str, Path], Path], None],
) -> Path:
    """The file that `convert` makes of a repository's files. It is made once, and kept."""
    target = user_cache_path("chatkeep", appauthor=False) / f"{Path(repository).name}-{ending}"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            sources = {name: download(repository, name) for name in files}
            print(f"Packing {repository}, once...", file=sys.stderr)
            progress.debug("Packing %s", repository)
            unfinished = target.with_suffix(".partial")
            try:
                convert(sources, unfinished)
                unfinished.replace(target)  # Only a whole file ever has the real name.
            except OSError as error:
                raise ModelError(f"Cannot write {target}: {error}. Is the disk full?") from error
            finally:
                unfinished.unlink(missing_ok=True)
    return target


def download(repository: str, file: str) -> Path:
    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        size = get_hf_file_metadata(hf_hub_url(repository, file)).size or 0
        if size > 1e7:
            print(f"Downloading {repository} ({size / 1e9:.1f} GB), once...", file=sys.stderr)
        return Path(hf_hub_download(repository, file, tqdm_class=_LoggedBar))
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Cannot download {file} from {repository}: {cause:.200} Check the name and the "
            "network. HF_ENDPOINT selects a mirror."
        ) from error
