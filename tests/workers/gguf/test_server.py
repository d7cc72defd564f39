"""Why llama.cpp's server did not start. A script stands in for it, since the real one loses its log only by chance."""

import pytest

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.gguf.server import LlamaServer
from stoker_workers.runner import Setup


@pytest.mark.parametrize(
    ("script", "cause", "starts"),
    [
        ('[ "$(wc -l < "$0.starts")" -ge 3 ] && echo "error: bad magic"; exit 1', "error: bad magic", 3),
        ("exit 1", "It left no error", 5),
        ("kill -KILL $$", "may have been killed", 1),
    ],
)
async def test_a_server_that_exits_without_a_cause_is_started_again_unless_killed(tmp_path, script, cause, starts):
    program = tmp_path / "server"
    program.write_text(f'#!/bin/sh\necho >> "$0.starts"\n{script}\n')
    program.chmod(0o755)
    setup = Setup("chat", ModelConfig(source="/m.gguf"), print, llama_server=str(program))
    with pytest.raises(ConfigError, match=cause):
        await LlamaServer(setup).start(tmp_path / "m.gguf", [])
    assert (tmp_path / "server.starts").read_text().count("\n") == starts
