"""The settings of a deployment."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import Field, IPvAnyNetwork, field_validator, model_validator

from stoker_schemas.access import Name, TenantConfig
from stoker_schemas.base import Closed, refuse, suggestion
from stoker_schemas.model_config import ModelConfig

_NO_LIMITS = TenantConfig()


class Limits(Closed):
    max_body_bytes: int = Field(20 * 2**20, ge=1024)
    """The size of a JSON body, with any images in it."""
    max_json_depth: int = Field(64, ge=4, le=128)
    """How deeply a JSON body may nest."""
    max_json_values: int = Field(1_200_000, ge=1024)
    """The values in a JSON body. A number counts as one, and a string, a key, a list or an object as four."""
    max_json_fields: int = Field(60_000, ge=1024)
    """The objects and keys in a JSON body, outside a custom job's input. A plain chat message counts as three."""
    max_memory_bytes: int = Field(192 * 2**20, ge=2**20)
    """What one API process holds of bodies, answers and unread events. One tenant gets half of it at most."""
    max_stall_seconds: float = Field(60, gt=0)
    """How long a client may send nothing of a request that it began, or read nothing of what waits for it."""
    max_upload_bytes: int = Field(4 * 2**30, ge=1024)
    """The size of a file that is uploaded, or fetched by its address."""
    max_fetch_seconds: float = Field(900, gt=0)
    """How long fetching one file may take."""
    max_page_bytes: int = Field(8 * 2**20, ge=1024)
    """A page of jobs ends early, with `has_more`, at the job that takes it past this size."""
    max_queued: int = Field(2_000_000, ge=1)
    """Jobs waiting for one model."""
    max_sockets: int = Field(10_000, ge=1)
    """WebSockets, SSE streams and calls that wait for a job, on one API process."""
    max_subscriptions: int = Field(1024, ge=1)
    """Jobs followed on one socket."""
    max_buffer_bytes: int = Field(2**20, ge=1024)
    """Events held for one slow client. Past this, it catches up from the replay log."""


class Settings(Closed):
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://", repr=False)
    """`postgresql://user:password@host/name`. Without it, `stoker up` runs its own server."""
    api_connections: int = Field(8, ge=2)
    """Connections to Postgres on which each API process serves requests. Its keeper opens a few more."""
    worker_connections: int = Field(3, ge=2)
    """Connections to Postgres that each worker may open. One of them is its heartbeat's."""
    redis_url: str | None = Field(None, pattern=r"^rediss?://", repr=False)
    """`redis://:password@host:port/0`. Without it, `stoker up` runs its own server."""
    redis_prefix: str = Field("stoker", pattern=r"^[\w.-]+$")
    """Keeps deployments that share a Redis apart."""
    files_url: str | None = Field(None, pattern=r"^((s3|gs|az)://.+|[^:]+)$")
    """Where uploads and outputs go: a folder that the API and all workers share, or `s3://bucket/prefix`,
    `gs://bucket/prefix` or `az://container/prefix` with the usual `AWS_*`, `GOOGLE_*` or `AZURE_*` variables. The
    default is `files` in the data folder, or without one, `.stoker/files`."""
    public_url: str | None = Field(None, pattern=r"^https?://[^\s?#]+$")
    """How clients reach the API, with any path prefix. The default is its own host and port."""
    allow_keyless_proxy: bool = False
    """Serve requests that came through a proxy while there are no keys. Whoever passes the proxy is then an admin."""
    keepalive_seconds: float = Field(25, ge=0)
    """An OpenAI, Anthropic or TGI call that is silent for this long gets its headers and a keep-alive, so that no
    proxy ends it as idle. With 0, only streams do."""
    retry_grace_seconds: float = Field(5, ge=0, le=3600)
    """How long the jobs of such a call that was cut off wait for its retry, before they are cancelled."""
    signed_url_seconds: int = Field(3600, ge=1)
    """A signed URL works for at least this long, and at most twice that."""
    host: str = "127.0.0.1"
    """Where the API listens. Beyond loopback, it needs a key to exist."""
    port: int = Field(8000, ge=1, le=65_535)
    """The API's port."""
    admin_key: str | None = Field(None, pattern=r"^[!-~]{16,}$", repr=False)
    """A key with role admin, of 16 characters or more. It is not stored: change it to revoke it."""
    admins_read_jobs: bool = False
    """An admin who lists other tenants' jobs also sees and searches their inputs, results and metadata."""
    cors_origins: list[Annotated[str, Field(pattern=r"^(\*|https?://[^/\s]+)$")]] = []
    """Web pages that may call the API, such as `https://app.example.com`. `*` counts only once keys exist."""
    webhook_networks: list[IPvAnyNetwork] = []
    """Private networks that webhooks may be sent to, such as `10.2.0.0/16`."""
    input_networks: list[IPvAnyNetwork] = []
    """Private networks that files may be fetched from, within a tenant's `input_prefixes`."""
    webhook_retry_seconds: list[Annotated[float, Field(ge=0)]] = [5, 60, 300, 1800, 7200, 18_000, 36_000, 36_000]
    """The pauses between the tries of a webhook."""
    health_host: str = "127.0.0.1"
    """Where a worker's `--health-port` listens. Probes from outside a container need `0.0.0.0`."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` also shows the engine's own log."""
    log_format: Literal["text", "json"] = "text"
    """`json` writes one object a line, with `job_id`, `tenant`, `model` and `worker` where they apply."""
    lease_seconds: float = Field(6, ge=1)
    """A worker that is silent for this long loses its jobs."""
    checkpoint_seconds: float = Field(2, gt=0)
    """How often a running job's partial result is written to Postgres."""
    max_losses: int = Field(8, ge=1)
    """A job fails once it has lost its worker this many times."""
    max_crashes: int = Field(3, ge=1)
    """A job fails once this many engine crashes have been charged to it."""
    load_failure_seconds: float = Field(300, gt=0)
    """How long a job waits for a model that has no worker and keeps failing to load."""
    removed_model_seconds: float = Field(3600, gt=0)
    """How long a job waits for a model that is in no replica's config, by name or alias, and that no worker serves."""
    replay_seconds: int = Field(300, ge=1)
    """How long an ended job's events stay in Redis. After that, a subscriber gets one snapshot."""
    retention_seconds: float = Field(7 * 86_400, gt=0)
    """How long an ended job is kept with its outputs, and an upload that no job names."""
    memory_gib: float | None = Field(None, gt=0)
    """What `stoker up` may use on each card, or of RAM if there is none. The default is 95% of a card."""
    turn_seconds: float = Field(60, gt=0)
    """Under `stoker up`, how long a busy model keeps memory that another waits for. See [turns](turns.md)."""
    sleep_engines: bool = True
    """On a GPU, a vLLM engine that gives way sleeps in RAM if there is room. Otherwise it is stopped."""
    llama_server: str | None = None
    """The path of your own build of `llama-server`, for GGUF models. The default comes from conda-forge."""
    share_gpus: bool = False
    """Workers that are started one by one, as under Compose, divide the machine's cards as `stoker up` would."""
    fast_starts: bool = True
    """Fork workers and engines from a process that has already imported their libraries. That process holds RAM."""
    limits: Limits = Limits()
    models: dict[Name, ModelConfig] = Field(default_factory=dict)
    tenants: dict[Name, TenantConfig] = Field(default_factory=dict)

    @field_validator("database_url")
    @classmethod
    def _password_is_escaped(cls, url: str | None) -> str | None:
        # The rest of the password would be taken for the host, and so be printed with the error.
        if url and re.search(r"://[^:/]*:[^@/]*@[^/?]*@", url):
            raise ValueError("Write the @ in its password as %40")
        return url

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        owners = {name: name for name in self.models}
        for name, config in self.models.items():
            for alias in config.aliases:
                if owners.setdefault(alias, name) != name:
                    raise refuse(f"models.{name}.aliases", f"{alias!r} already names model {owners[alias]!r}.")
        for name, tenant in self.tenants.items():
            for model in tenant.models or ():
                if self.models and model not in self.models:
                    raise refuse(
                        f"tenants.{name}.models", f"There is no model {model!r}.{suggestion(model, self.models)}"
                    )
        return self

    def tenant(self, name: str) -> TenantConfig:
        return self.tenants.get(name, _NO_LIMITS)

    def models_of(self, tenant: str) -> list[str]:
        allowed = self.tenant(tenant).models
        return [name for name in self.models if allowed is None or name in allowed]

    @property
    def max_running(self) -> dict[str, int]:
        return {name: tenant.max_running for name, tenant in self.tenants.items() if tenant.max_running}

    @property
    def tick_seconds(self) -> float:
        """The beat of heartbeats and repairs: a second, or less if the lease is short."""
        return min(1.0, self.lease_seconds / 6)

    @property
    def path_prefix(self) -> str:
        """The path of `public_url`, such as `/stoker`, or empty."""
        return quote(urlsplit(self.public_url or "").path.rstrip("/"), safe="/%")

    @property
    def api_url(self) -> str:
        host = "127.0.0.1" if self.host == "0.0.0.0" else "::1" if self.host == "::" else self.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
