import pytest

from stoker_workers.speech.sentences import LONGEST, sentences_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('He said "Go." It cost 3.50, e.g. today! Why?', ['He said "Go."', "It cost 3.50, e.g. today!", "Why?"]),
        (
            "Mr. and Mrs. J. R. Smith came. So did I. Then Prof. Li.",
            ["Mr. and Mrs. J. R. Smith came.", "So did I.", "Then Prof. Li."],
        ),
        ("A title\r\n\r\nA line that was\r\nwrapped.\r\r1. First", ["A title", "A line that was wrapped.", "1. First"]),
        ("你好😀。再见。", ["你好😀。", "再见。"]),
        ("\0\x07", []),
    ],
)
def test_sentences(text, expected):
    assert sentences_of(text) == expected


@pytest.mark.parametrize("text", ["word " * 500, "one two three four five six, " * 50, "港😀" * 500, "x" * 1000])
def test_a_long_sentence_is_parted_and_loses_nothing(text):
    parts = sentences_of(text)
    assert max(map(len, parts)) <= LONGEST
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert "," not in text or all(part.endswith(",") for part in parts)
