"""What the hub's cache knows, and the hub's failures in words that say what to do."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import errors, get_cached_repo_tree, snapshot_download
from tqdm import tqdm

from stoker_schemas.config_loader import ConfigError

# Or its first bar would leave a thread behind, and a process with threads cannot fork.
tqdm.monitor_interval = 0


class Listing(NamedTuple):
    commit: str
    files: list[str]
    """All of the repository's, whether or not they have been downloaded."""


def cached_listing(source: str, revision: str | None) -> Listing | None:
    """The list that a download leaves in the cache. A cache that was copied from elsewhere may have none."""
    with contextlib.suppress(OSError, ValueError, errors.CachedRepoTreeNotFoundError):
        # The cache may hold only some of the repository's files, so ask for none of them.
        commit = Path(snapshot_download(source, revision=revision, local_files_only=True, allow_patterns=[])).name
        return Listing(commit, [file.path for file in get_cached_repo_tree(source, revision=commit)])
    return None


@contextlib.contextmanager
def explaining_hub_errors(source: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise ConfigError(f"{source} is gated. Accept its terms on the hub and set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise ConfigError(f"{source} has no revision {revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ConfigError(f"{source} is neither a folder nor a model on the hub.") from None
    except (OSError, errors.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise ConfigError(f"{source} is not a folder, is not cached, and could not be downloaded: {cause}") from None
