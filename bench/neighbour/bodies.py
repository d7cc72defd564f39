"""Bodies that are costly to read, each as its path and its bytes."""

import json

_MB = 10**6


def _list(item, count, last=""):
    return "[" + ",".join([item] * count + [last] * bool(last)) + "]"


def _job(options, kind="generation"):
    return "/v1/jobs", f'{{"kind":"{kind}","model":"bulk","input":{options}}}'.encode()


def _chat(fields):
    return "/v1/chat/completions", f'{{"model":"bulk",{fields}}}'.encode()


def _keys(count):
    return ",".join(f'"k{number}":0' for number in range(count))


_MESSAGE = '{"role":"user","content":""}'
_MISSPELT = '{"role":"user","contnet":""}'


def bad():
    """Those that stay just under a limit cost the most, so each shape comes at that size too."""
    yield "a million wrong token ids", _job(f'{{"token_ids":{_list(json.dumps("1"), _MB)}}}')
    yield "290,000 wrong token ids", _job(f'{{"token_ids":{_list(json.dumps("1"), 290_000)}}}')
    yield "1.19 million negative token ids", _job(f'{{"token_ids":{_list("-7", 1_190_000)}}}')
    yield "a million token ids, the last wrong", _job(f'{{"token_ids":{_list("31999", _MB, "-1")}}}')
    yield "a million floats", _job(f'{{"token_ids":{_list("0.1234567890123456", _MB)}}}')
    yield "ten million zeros", _job(f'{{"token_ids":{_list("0", 10 * _MB)}}}')
    yield "numbers of 4,000 digits", _job(f'{{"token_ids":{_list("9" * 4000, 4900)}}}')
    yield "600,000 misspelt messages", _job(f'{{"messages":{_list(_MISSPELT, 600_000)}}}')
    yield "19,000 misspelt messages", _job(f'{{"messages":{_list(_MISSPELT, 19_000)}}}')
    yield "19,000 messages, the last misspelt", _job(f'{{"messages":{_list(_MESSAGE, 19_000, _MISSPELT)}}}')
    yield "100,000 empty messages", _job(f'{{"messages":{_list(_MESSAGE, 100_000)}}}')
    yield "six million empty objects", _job(f'{{"messages":{_list("{}", 6 * _MB)}}}')
    yield "230,000 empty lists", _job(f'{{"messages":{_list("[]", 230_000)}}}')
    yield "1.5 million keys", _job(f"{{{_keys(1_500_000)}}}")
    yield "290,000 keys", _job(f"{{{_keys(290_000)}}}")
    yield "20 MB of brackets", _job("[" * 20 * _MB)
    yield "20 MB of escapes, cut off", _job('{"prompt":"' + '\\"' * 10 * _MB)
    yield "a regex of 20 MB", _job(f'{{"prompt":"a","structured":{{"regex":"{"a" * 20 * _MB}"}}}}')
    schema = f'{{"anyOf":{_list("{}", 59_000)}}}'
    yield "a schema of 59,000 parts", _job(f'{{"prompt":"a","structured":{{"json_schema":{schema}}}}}')
    call = json.dumps({"function": {"name": "f", "arguments": _list("{}", 6 * _MB)}})
    yield "a call with six million arguments", _job(f'{{"messages":[{{"role":"assistant","tool_calls":[{call}]}}]}}')
    yield "OpenAI: 1.19 million numbers as messages", _chat(f'"messages":{_list("1", 1_190_000)}')
    yield "OpenAI: 1.19 million numbers as parts", _chat(f'"messages":[{{"content":{_list("1", 1_190_000)}}}]')
    yield "OpenAI: 19,000 messages, the last misspelt", _chat(f'"messages":{_list(_MESSAGE, 19_000, _MISSPELT)}')
    yield "TGI: 1.19 million stops", ("/generate", f'{{"parameters":{{"stop":{_list("1", 1_190_000)}}}}}'.encode())
    yield "tokenize: 19,000 misspelt", ("/v1/tokenize", f'{{"messages":{_list(_MISSPELT, 19_000)}}}'.encode())


def heavy():
    yield _job(f'{{"token_ids":{_list("31999", _MB)}}}')
    yield _job(f'{{"messages":{_list(_MESSAGE, 19_000)}}}')
    yield _job(f'{{"prompt":"{"a" * 12 * _MB}"}}')
