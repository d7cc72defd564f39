"""The hub's failures, in words that say what to do."""

import contextlib
from collections.abc import Iterator

from huggingface_hub import errors

from stoker_schemas.config_loader import ConfigError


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
