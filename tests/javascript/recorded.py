"""The streams that `record_streams.py` wrote."""

import json
from pathlib import Path

STREAMS = {
    path.stem: [json.loads(line) for line in path.read_text().splitlines()]
    for path in sorted(Path(__file__).with_name("streams").glob("*.jsonl"))
}
