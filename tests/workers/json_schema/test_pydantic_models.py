"""Seeded models of everyday fields: each is accepted, admits its instances, and admits nothing wrong unnoticed."""

import datetime as dt
import enum
import ipaddress
import json
import random
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from pydantic import UUID4, AwareDatetime, BaseModel, Field, HttpUrl, create_model

from stoker_workers.json_schema.check import Checker
from tests.workers.json_schema.support import Grammar


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]


def text(draw, least=0, most=12):
    return "".join(draw.choices('ab Z9"\\\n\t/é漢🦉', k=draw.randint(least, most)))


def moment(draw):
    zone = dt.timezone(dt.timedelta(minutes=draw.choice([0, 330, -480])))
    return dt.datetime(1970, 1, 1, tzinfo=zone) + dt.timedelta(seconds=draw.uniform(0, 4e9))


# Each is a type, and a way to draw one of its values.
FIELDS = [
    (str, text),
    (bool, lambda draw: draw.random() < 0.5),
    (int, lambda draw: draw.randint(-(10**12), 10**12)),
    (float, lambda draw: draw.gauss(0, 1) * 10 ** draw.randint(-20, 20)),
    (Annotated[int, Field(gt=-17, le=1234)], lambda draw: draw.randint(-16, 1234)),
    (Annotated[int, Field(ge=0, multiple_of=7)], lambda draw: 7 * draw.randint(0, 9999)),
    (Annotated[float, Field(gt=0, lt=1)], lambda draw: draw.uniform(0.001, 0.999)),
    (Annotated[float, Field(ge=-90.5, le=90.25)], lambda draw: draw.uniform(-90.5, 90.25)),
    (Decimal, lambda draw: Decimal(draw.randint(-9999, 9999)) / 100),
    (Annotated[str, Field(min_length=1)], lambda draw: text(draw, 1)),
    (Annotated[str, Field(min_length=2, max_length=9)], lambda draw: text(draw, 2, 9)),
    (Annotated[str, Field(max_length=200)], lambda draw: text(draw, 190, 200)),
    (Annotated[str, Field(pattern="^[A-Z]+$", max_length=4)], lambda draw: "Q" * draw.randint(1, 4)),
    (Annotated[str, Field(pattern=r"\d")], lambda draw: f"{text(draw)}7{text(draw)}"),
    (Colour, lambda draw: draw.choice(list(Colour))),
    (Literal["a", 1, None], lambda draw: draw.choice(["a", 1, None])),
    (dt.date, lambda draw: moment(draw).date()),
    (AwareDatetime, moment),
    (dt.timedelta, lambda draw: dt.timedelta(seconds=draw.uniform(0, 1e8))),
    (uuid.UUID, lambda draw: uuid.UUID(int=draw.getrandbits(128))),
    (UUID4, lambda draw: uuid.UUID(int=draw.getrandbits(128), version=4)),
    (HttpUrl, lambda draw: f"https://example.org:81/a%20b?page={draw.randint(0, 99)}#top"),
    (Path, lambda draw: Path("/srv", text(draw, 1))),
    (ipaddress.IPv4Address, lambda draw: ipaddress.IPv4Address(draw.getrandbits(32))),
    (ipaddress.IPv6Address, lambda draw: ipaddress.IPv6Address(draw.getrandbits(32) << draw.choice([48, 80, 96]))),
    (set[Colour], lambda draw: set(draw.sample(list(Colour), draw.randint(0, 2)))),
    (set[str], lambda draw: {text(draw), text(draw)}),
    (tuple[int, str], lambda draw: (draw.randint(0, 9), text(draw))),
    (Annotated[list, Field(min_length=1, max_length=3)], lambda draw: [text(draw), {"a": None}]),
    (dict[Colour, int], lambda draw: {Colour.GREEN: draw.randint(0, 9)}),
    (Annotated[dict[str, Any], Field(min_length=1)], lambda draw: {text(draw): [1.5]}),
    (Tree, lambda draw: Tree(name=text(draw), children=[Tree(name="leaf")])),
    (Annotated[Cat | Dog, Field(discriminator="kind")], lambda draw: Cat(kind="cat", lives=draw.randint(1, 9))),
]


def field(draw, kind, value):
    return draw.choice(
        [
            ((kind, ...), value),
            ((kind | None, None), lambda draw: draw.choice([value(draw), None])),
            ((list[kind], ...), lambda draw: [value(draw) for _ in range(draw.randint(0, 2))]),
            ((dict[str, kind], ...), lambda draw: {text(draw): value(draw)}),
        ]
    )


@pytest.mark.parametrize("seed", range(2 * len(FIELDS)))
def test_a_model_of_everyday_fields(seed):
    draw = random.Random(seed)
    chosen = [FIELDS[seed % len(FIELDS)], *draw.sample(FIELDS, draw.randint(0, 3))]
    fields = {f"f{index}": field(draw, *one) for index, one in enumerate(chosen)}
    model = create_model("Model", **{name: declared for name, (declared, _) in fields.items()})
    schema, compact = model.model_json_schema(), seed >= len(FIELDS)
    grammar, checker = Grammar(schema, compact), Checker(schema)

    for _ in range(8):
        instance = model(**{name: value(draw) for name, (_, value) in fields.items()})
        written = instance.model_dump_json(indent=None if compact else 1)
        assert grammar.admits_text(written), written
        assert checker.miss_in_json(written) is None

    # Its duration is RFC 3339's, which lacks the fractions that Pydantic writes.
    judge = jsonschema_rs.validator_for(schema, validate_formats=True, formats={"duration": lambda _: True})
    samples = [written for _ in range(8) if (written := grammar.sample(draw))]
    assert samples
    for written in samples:
        miss = checker.miss_in_json(written)
        assert miss is None or "repeated" in miss, written
        # The judge takes no half of a surrogate pair, which JSON allows.
        value = json.loads(json.dumps(json.loads(written), ensure_ascii=False).encode(errors="replace"))
        assert miss or judge.is_valid(value), written
