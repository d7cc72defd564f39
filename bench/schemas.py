"""How many of a folder's JSON schemas are accepted, and give a grammar that compiles. llguidance is asked too."""

import argparse
import collections
import contextlib
import json
import random
import re
import time
from pathlib import Path

import llguidance
from pydantic import ValidationError

from bench.common import percentile, verdict
from stoker_schemas.codec import dumps
from stoker_schemas.json_schemas import walk
from stoker_schemas.normal_schema import ELSEWHERE, normalized
from stoker_schemas.structured import MAX_BYTES, Structured
from stoker_workers.json_schema.check import Checker
from stoker_workers.json_schema.forms import for_xgrammar
from tests.workers.json_schema.support import Grammar


def refusal(schema):
    try:
        Structured(json_schema=schema)
    except ValidationError as error:
        return re.sub(r"^.*?': | \(got.*|'.*'", "", error.errors()[0]["msg"])
    return None


def llguidance_takes(schema):
    try:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, overrides={"coerce_one_of": True})
    except ValueError:
        return False
    return not llguidance.LLMatcher.validate_grammar(grammar)


def outcome(checker, text):
    try:
        miss = checker.miss_in_json(text)
    except (ValueError, re.error):
        return "samples not checked"
    return (
        "samples that are not JSON"
        if "is not JSON" in str(miss)
        else "samples with a miss"
        if miss
        else "valid samples"
    )


def schemas_in(folder):
    """Those that are JSON, and small enough for a job."""
    for path in sorted(folder.rglob("*.json")):
        with contextlib.suppress(ValueError):
            if isinstance(schema := json.loads(path.read_bytes()), dict) and len(dumps(schema)) <= MAX_BYTES:
                yield path.name, schema


def main(folder, samples):
    schemas = dict(schemas_in(folder))
    refusals = {name: refusal(schema) for name, schema in schemas.items()}
    accepted = {name: schema for name, schema in schemas.items() if not refusals[name]}
    for reason, count in collections.Counter(filter(None, refusals.values())).most_common():
        print(f"{count:4} {reason}")
    share = len(accepted) / len(schemas)
    verdict("Accepted", f"{len(accepted)} of {len(schemas)}, {share:.1%}", "95%", share >= 0.95)
    partial = sum(any(ELSEWHERE in part for _, part in walk(normalized(schema))) for schema in accepted.values())
    print(f"{partial} of those refer to other documents")
    print(f"llguidance takes {sum(map(llguidance_takes, schemas.values()))}", flush=True)

    seconds, outcomes = [], collections.Counter()
    for name, schema in accepted.items():
        try:
            start = time.process_time()
            for_xgrammar({"type": "json_schema", "json_schema": schema}, "all")
            seconds.append(time.process_time() - start)
            grammar = Grammar(schema)
        except Exception as error:
            print(f"{name} would be loosened: {str(error)[:200]}", flush=True)
            continue
        outcomes["grammars in full"] += 1
        if samples:
            checker, draw = Checker(schema), random.Random(0)
            for text in filter(None, (grammar.sample(draw) for _ in range(samples))):
                outcomes[outcome(checker, text)] += 1
    print(dict(outcomes))
    print(f"Writing a grammar: median {percentile(seconds, 0.5) * 1e3:.0f} ms, longest {max(seconds):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=0, help="Random texts to draw from each grammar, and check.")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.samples)
