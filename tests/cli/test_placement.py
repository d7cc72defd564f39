"""Which cores `stoker up` gives its workers. tests/workers/hosts has the cards."""

from stoker_cli.stack.placement import divide_cores
from stoker_schemas.model_config import ModelConfig


def models(**configs):
    return {name: ModelConfig(source="s", **config) for name, config in configs.items()}


def test_cores_are_divided_and_the_busiest_pool_gets_most():
    divided = divide_cores(models(chat={"max_workers": 2}, ears={"task": "whisper", "min_workers": 0}), range(4, 20))
    shares = [cores for own in divided.values() for cores in own]
    assert sorted(core for cores in shares for core in cores) == list(range(4, 20))
    assert len(shares[0]) > len(shares[2]) >= 2


def test_on_two_cores_nothing_is_pinned():
    assert divide_cores(models(chat={"max_workers": 2}), [0, 1])["chat"] == [(), ()]
