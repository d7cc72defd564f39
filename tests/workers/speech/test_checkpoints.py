"""SpeechT5 and VITS, with random weights, against transformers' own sound."""

import io
import json
import string

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.events import fold
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.speech import SpeechInput
from stoker_workers.runner import Setup
from stoker_workers.speech.runner import SpeechRunner
from tests.workers.speech.sound import decoded
from tests.workers.whisper.texts import STORY

pytestmark = pytest.mark.slow

TEXT = "He went home."
VOCODER = {"upsample_initial_channel": 16, "upsample_rates": [4, 4], "upsample_kernel_sizes": [8, 8]}


class LocalWork:
    def __init__(self, **options):
        self.input, self.result, self.files, self.warnings = SpeechInput(**{"text": TEXT} | options), None, [], {}

    def report(self, update):
        self.result = fold(self.result, update)

    def warn(self, code, message):
        self.warnings[code] = message

    async def save(self, content, *_):
        self.files.append(content if isinstance(content, bytes) else content.read_bytes())
        return len(self.files) - 1

    @property
    def sentence(self):
        _, rate, samples = decoded(self.files[self.result["audio"]["file_id"]])
        return samples[: -round(rate * 0.25 / self.input.speed)] / 32_767


async def loaded(folder, **engine):
    runner = SpeechRunner(Setup("voice", ModelConfig(task="speech", source=str(folder), engine=engine), lambda _: None))
    limits = (await runner.load()).limits

    async def speak(**options):
        torch.manual_seed(1)
        await runner.run(work := LocalWork(**options))
        return work

    return speak, limits


async def test_vits(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({one: at for at, one in enumerate(f"_ {string.ascii_lowercase}")}))
    tokenizer = transformers.VitsTokenizer(str(tmp_path / "vocab.json"), pad_token="_", phonemize=False)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "ffn_dim": 16, "flow_size": 16, "speaker_embedding_size": 4}
    torch.manual_seed(0)
    model = transformers.VitsModel(transformers.VitsConfig(num_speakers=2, **shape, **VOCODER)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path)
    speak, limits = await loaded(tmp_path)
    assert (limits.voices, "threshold" in limits.unsupported) == (["0", "1"], True)
    for speed in (1, 0.5):
        torch.manual_seed(1)
        expected = model(**tokenizer(TEXT, return_tensors="pt"), speaker_id=1, speaking_rate=speed).waveform[0].detach()
        assert expected.abs().max() > 0.003
        assert (await speak(voice="1", speed=speed)).sentence == pytest.approx(expected.numpy(), abs=1e-4)
    work = await speak(text="42")
    assert (len(work.sentence), "'42'" in work.warnings["text_not_spoken"]) == (0, True)


async def test_speecht5(tmp_path):
    trained = io.BytesIO()
    ids = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(STORY), model_writer=trained, model_type="char", vocab_size=40, minloglevel=2, **ids
    )
    (tmp_path / "spm_char.model").write_bytes(trained.getvalue())
    tokenizer = transformers.SpeechT5Tokenizer(str(tmp_path / "spm_char.model"))
    shape = {"hidden_size": 16, "speech_decoder_prenet_units": 16, "speech_decoder_postnet_units": 16}
    shape |= {
        f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    torch.manual_seed(0)
    model = transformers.SpeechT5ForTextToSpeech(transformers.SpeechT5Config(**shape)).eval()
    vocoder = transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig(initializer_range=0.2, **VOCODER))
    for part, folder in [(tokenizer, tmp_path), (model, tmp_path), (vocoder, tmp_path / "vocoder")]:
        part.save_pretrained(folder)
    speaker = torch.randn(1, 512)
    np.save(tmp_path / "ann.npy", speaker[0].numpy())
    speaker.neg().numpy().tofile(tmp_path / "bob.bin")
    speak, limits = await loaded(tmp_path, vocoder=str(tmp_path / "vocoder"), voices=["bob.bin", "ann.npy"])
    assert (limits.voices, limits.unsupported) == (["bob", "ann"], {})

    lengths = []
    for options in [{"threshold": 0.0}, {"threshold": 0.0, "minlenratio": 1.0}, {"threshold": 2.0, "maxlenratio": 3.0}]:
        torch.manual_seed(1)
        expected = model.generate_speech(torch.tensor([tokenizer.encode(TEXT)]), speaker, vocoder=vocoder, **options)
        work = await speak(voice="ann", **options)
        assert (work.sentence, expected.abs().max() > 0.003) == (pytest.approx(expected.numpy(), abs=1e-4), True)
        assert ("sentence_cut_short" in work.warnings) == ("maxlenratio" in options)
        lengths.append(len(expected))
    assert lengths == sorted(set(lengths))
    assert len((await speak(**options, speed=2)).sentence) == lengths[-1] // 2


@pytest.mark.parametrize(
    ("files", "engine", "cause"),
    [
        ({}, {}, "list its .onnx files"),
        ({"a.onnx": ""}, {"voices": ["a.onnx"]}, "has no a.onnx.json"),
        ({"config.json": '{"model_type": "bark"}'}, {}, "type is 'bark'"),
    ],
)
async def test_a_source_that_is_no_voice_says_so(tmp_path, files, engine, cause):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=cause):
        await loaded(tmp_path, **engine)
