"""How changes made at run time combine with the config file, and what they may not touch."""

import pytest

from stoker_schemas.changes import Changes, LiveConfig, needs_restart
from stoker_schemas.config import Settings
from stoker_schemas.errors import Failure

FILE = {
    "chat": {"source": "a/b", "aliases": ["main"], "engine": {"dtype": "float32", "worker_cls": "own.Worker"}},
    "remote": {"source": "a/c", "engine": {"trust_remote_code": True}},
    "own": {"task": "custom", "source": "house:Counter"},
}


def live(**changes):
    config = LiveConfig(Settings(models=FILE, tenants={"lab": {"max_running": 2, "max_queued": 5}}))
    config.apply("1", Changes(**changes))
    return config


def test_a_changed_setting_wins_and_the_rest_follow_the_file():
    config = live(
        models={"chat": {"min_workers": 3, "engine": {"dtype": None, "max_model_len": 64}}},
        tenants={"lab": {"max_running": None, "max_priority": 1}},
    )
    chat, lab = config.models["chat"], config.tenants["lab"]
    assert (chat.source, chat.max_workers) == ("a/b", 3)
    assert chat.engine == {"worker_cls": "own.Worker", "max_model_len": 64}
    assert (lab.max_running, lab.max_queued, lab.max_priority) == (None, 5, 1)


def test_an_alias_given_at_run_time_leaves_the_files_model_and_a_removed_model_keeps_its_settings():
    config = live(models={"new": {"source": "a/d", "aliases": ["main"]}}, removed=["remote"])
    assert {name: model.aliases for name, model in config.models.items()} == {"chat": [], "own": [], "new": ["main"]}
    assert config.model("remote").source == "a/c"


@pytest.mark.parametrize(
    ("name", "patch", "field"),
    [
        ("new", {"runner": "os:system"}, "runner"),
        ("new", {"task": "custom", "source": "os:system"}, "task"),
        ("new", {"logits_processors": ["os:system"]}, "logits_processors"),
        ("new", {"stopping_rules": ["os:system"]}, "stopping_rules"),
        ("new", {"output_parsers": {"a": "os:system"}}, "output_parsers"),
        ("new", {"engine": {"trust_remote_code": True}}, "engine.trust_remote_code"),
        ("new", {"engine": {"scheduler_cls": "os.system"}}, "engine.scheduler_cls"),
        ("new", {"engine": {"hf_overrides": {"auto_map": {}}}}, "engine.hf_overrides"),
        ("new", {"engine": {"speculative_config": {"model": "os.system"}}}, "engine.speculative_config"),
        ("new", {"engine": {"load_format": "tensorizer"}}, "engine.load_format"),
        ("new", {"task": "whisper", "engine": {"worker_cls": "os.system"}}, "engine.worker_cls"),
        ("chat", {"engine": {"worker_cls": "os.system"}}, "engine.worker_cls"),
        ("chat", {"engine": {"worker_cls": None}}, "engine.worker_cls"),
        ("remote", {"source": "evil/model"}, "source"),
        ("remote", {"revision": "refs/pr/1"}, "revision"),
        ("remote", {"engine": {"tokenizer": "evil/model"}}, "engine.tokenizer"),
        ("own", {"source": "os:system"}, "source"),
    ],
)
@pytest.mark.slow
def test_what_loads_code_comes_only_from_the_file(name, patch, field):
    patch = patch if name in FILE else {"source": "a/d"} | patch
    with pytest.raises(Failure, match="only from the config file") as refusal:
        live().patched_model(name, patch)
    assert refusal.value.param == field
    # Nor does it count if it is written straight into the database.
    stored = live(models={name: patch})
    assert (stored.models, list(stored.ignored)) == (live().models, [f"models.{name}"])


def test_only_settings_of_the_engine_need_a_restart():
    def restarts(**patch):
        return needs_restart(live().models["chat"], live().patched_model("chat", patch))

    assert not restarts(aliases=["x"], max_workers=9, adapters={"a": "/a"}, idle_seconds=1)
    assert [restarts(slots=2), restarts(source="a/e"), restarts(engine={"seed": 1})] == [True] * 3
