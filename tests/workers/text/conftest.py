import pytest


@pytest.fixture
def client(text_cluster):
    yield text_cluster.client
    text_cluster.client.cancel_many(all=True)


@pytest.fixture(scope="session")
def vocabulary():
    from stoker_schemas.model_config import ModelConfig
    from stoker_workers import weights
    from stoker_workers.text.vocabulary import Vocabulary
    from tests.support.models import SMOLLM

    return Vocabulary(weights.fetch(ModelConfig(source=SMOLLM), print).folder)
