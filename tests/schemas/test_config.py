"""Settings from a file and the environment."""

import pytest

from stoker_schemas.config_loader import ConfigError, load_settings
from stoker_schemas.default_models import default_models
from stoker_schemas.model_config import ModelConfig

FILE = """port = 9000  # caf\u00e9
[limits]
max_queued = 7
[models.chat]
source = "./weights"
slots = 4
engine = { dtype = "float32" }
adapters = { legal = "./legal", hub = "someone/adapter" }
"""


def load(folder, text, encoding="utf-8", **overrides):
    (folder / "stoker.toml").write_bytes(text.encode(encoding))
    return load_settings(folder / "stoker.toml", **overrides)


def test_the_environment_outranks_the_file_and_flags_outrank_both(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_PORT", "9001")
    monkeypatch.setenv("STOKER_MODELS__CHAT__SLOTS", "5")
    monkeypatch.setenv("STOKER_LIMITS__MAX_SOCKETS", "6")
    settings = load(tmp_path, FILE)
    assert (settings.port, settings.limits.max_queued, settings.limits.max_sockets) == (9001, 7, 6)
    assert (settings.models["chat"].slots, settings.models["chat"].engine) == (5, {"dtype": "float32"})
    assert load(tmp_path, FILE, port=9002, host=None).port == 9002


def test_a_variable_reaches_a_name_that_has_capitals(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_TENANTS__Acme__MAX_RUNNING", "2")
    monkeypatch.setenv("STOKER_MODELS__QWEN__SLOTS", "5")
    settings = load(tmp_path, "[tenants.Acme]\n[models.Qwen]\nsource = 'a/b'")
    assert {name: tenant.max_running for name, tenant in settings.tenants.items()} == {"Acme": 2}
    assert {name: model.slots for name, model in settings.models.items()} == {"Qwen": 5}


def test_a_database_user_may_have_an_at_sign(tmp_path):
    url = "postgresql://me@server:secret@db:5432/stoker"
    assert load(tmp_path, f"database_url = '{url}'").database_url == url


@pytest.mark.parametrize(
    ("engine", "slots"), [({}, 4), ({"offload": "none"}, 4), ({"offload": "model"}, 1), ({"compile": True}, 1)]
)
def test_an_image_model_that_cannot_batch_runs_one_job_at_a_time(engine, slots):
    assert ModelConfig(task="image", source="a/b", engine=engine).slots == slots


def test_folders_are_relative_to_the_file(tmp_path):
    settings = load(tmp_path, 'files_url = "kept"\n' + FILE)
    assert (settings.files_url, settings.models["chat"].source) == (str(tmp_path / "kept"), str(tmp_path / "weights"))
    assert settings.models["chat"].adapters == {"legal": str(tmp_path / "legal"), "hub": "someone/adapter"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(tmp_path, encoding):
    assert load(tmp_path, FILE.replace("\n", "\r\n"), encoding) == load(tmp_path, FILE)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot = 1", "prot: Unknown field. Did you mean 'port'"),
        ("port = 0", r"port: .* \(got 0\)"),
        ("port = ", "not valid TOML.*line 1|not valid TOML.*end of document"),
        ("[models.a]\nsource = 'x'\nslot = 1", "models.a.slot: Unknown field. Did you mean 'slots'"),
        ("[models.a]\ntask = 'text'", "models.a.source: Field required"),
        ("[models.a]\nsource = 'x'\nmin_workers = 3\nmax_workers = 2", "max_workers: Must be at least min_workers"),
        ("[models.a]\nsource = 'x'\n[models.b]\nsource = 'x'\naliases = ['a']", "already names model 'a'"),
        ("database_url = 'mysql://me:hunter2@db'", r"database_url: (?!.*hunter2)"),
        ("database_url = 'postgresql://me:a@hunter2@db/x'", r"database_url: (?!.*hunter2).*%40"),
        ("[tenants.a]\nold_webhook_secrets = 'whsec_hunter2'", r"old_webhook_secrets: (?!.*hunter2)"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        load(tmp_path, text)


def test_default_models_suit_the_hardware():
    on_cpu = default_models(0)
    assert [model.source for model in on_cpu.values()][:2] == [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai/whisper-base",
    ]
    assert default_models(80)["chat"].source != default_models(8)["chat"].source != on_cpu["chat"].source
