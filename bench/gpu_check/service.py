"""`stoker up` in a part's folder, and its pools."""

import contextlib
import json
import os
import time

from tests.support.up import Up

# The first start installs Postgres and Redis.
_START_SECONDS = 600
_JOB_SECONDS = 600


def write_config(folder, models, **settings):
    lines = [f"{key} = {_toml(value)}" for key, value in settings.items()]
    for name, model in models.items():
        lines.append(f"[models.{name}]")
        lines += [f"{key} = {_toml(value)}" for key, value in model.items() if value is not None]
    path = folder / "stoker.toml"
    path.write_text("\n".join(lines) + "\n")
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


@contextlib.contextmanager
def running(folder, models, **settings):
    """Yields the SDK's client and the API's URL. The pools may still be loading."""
    up = Up(folder, write_config(folder, models, **settings).read_text(), env=dict(os.environ))
    try:
        with up.running(_START_SECONDS) as client:
            yield client, f"http://127.0.0.1:{up.port}"
    except AssertionError as error:
        # A stack that refuses to start says why in its last lines.
        if up.process.returncode > 0:
            last_lines = " ".join(up.log.read_text().splitlines()[-3:])
            raise RuntimeError(f"stoker up exited with {up.process.returncode}. {last_lines}") from error
        raise


def await_pool(client, name):
    while True:
        pool = next(pool for pool in client.pools() if pool.model == name)
        if pool.state in ("ready", "busy"):
            return
        if pool.error or pool.state == "failing":
            raise RuntimeError(f"{name} did not load. {pool.error}")
        time.sleep(0.5)


def limits_of(client, name):
    return next(model.limits for model in client.models() if model.id == name)


def result_of(client, job):
    """A job that needed a second attempt has met a crash, which a check must not hide."""
    job = client.wait(job, _JOB_SECONDS)
    if job.status != "succeeded":
        raise RuntimeError(f"A {job.kind} job ended as {job.status}. {job.error.message if job.error else ''}")
    if job.attempt != 1:
        reasons = [attempt.error or attempt.reason for attempt in job.attempts]
        raise RuntimeError(f"A {job.kind} job took {job.attempt} attempts: {reasons}")
    return job.result


def run_job(client, kind, options):
    return result_of(client, client.submit(kind, options))
