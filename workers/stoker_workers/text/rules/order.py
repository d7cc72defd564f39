"""The order in which the rules apply, and how many rows each takes at once.

vLLM has applied the grammar, `logit_bias` and the minimum length before.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from stoker_workers.text.rules import cuts, guidance, mirostat, tokens, watermark
from stoker_workers.text.rules.chunks import Chunk
from stoker_workers.text.rules.rows import Row

# A text worker reserves 256 MiB. The rest is for the log-probabilities that beams leave on the device between steps.
CHUNK_BYTES = 192 * 2**20
_BYTES_PER_TOKEN = 64


class _Rule(NamedTuple):
    applies: Callable[[Row], object]
    run: Callable[[Tensor, Chunk], Tensor]
    """Takes a copy of the rows' logits, which it may overwrite."""
    bytes_per_logit: int = 12
    """At its peak. CUDA's sort takes 48, of which 36 are scratch."""
    tokens_read: Callable[[Row], int] = lambda row: 0


def apply_rules(logits: Tensor, rows: list[Row], make_chunk: Callable[[list[Row]], Chunk]) -> Tensor:
    """Changes those rows of `logits` in place."""
    # The engine also computes rows inside a prompt and past an output's end, and throws them away.
    rows = [row for row in rows if row.written >= 0 and row.fewest_written < row.rules.most]
    for rule in _ORDER:
        if chosen := [row for row in rows if rule.applies(row)]:
            for chunk in map(make_chunk, _split(chosen, rule, logits.shape[1])):
                chunk.store(rule.run(logits.index_select(0, chunk.index), chunk), logits)
    return logits


def _split(rows: list[Row], rule: _Rule, vocab_size: int) -> Iterator[list[Row]]:
    """Longest first, since a chunk pads its rows to its longest. The rows of one request stay in order."""
    rows = sorted(rows, key=rule.tokens_read, reverse=True)
    while rows:
        row_bytes = rule.bytes_per_logit * vocab_size + _BYTES_PER_TOKEN * rule.tokens_read(rows[0])
        count = max(1, CHUNK_BYTES // row_bytes)
        yield rows[:count]
        rows = rows[count:]


def _run_operators(scores: Tensor, chunk: Chunk) -> Tensor:
    """Row by row, as their interface demands."""
    counts = chunk.read_written()
    lengths = [row.length - row.written + count for row, count in zip(chunk.rows, counts, strict=True)]
    histories = chunk.recent(max(lengths)).split(1)
    for line, history, length, row in zip(scores.split(1), histories, lengths, chunk.rows, strict=True):
        for process in row.rules.operators:
            line.copy_(process(history[:, -length:], line))
    return scores.nan_to_num_(tokens.NEVER, torch.finfo(torch.float16).max, tokens.NEVER)


def _penalizes_repeats(row: Row) -> bool:
    return row.rules.repetition_penalty != 1 and row.rules.repeat_last_n != 0


def _penalizes_counts(row: Row) -> bool:
    return bool(row.written and (row.rules.frequency_penalty or row.rules.presence_penalty))


def _bad_tokens(row: Row) -> int:
    return len(row.rules.bad_runs.openings) + len(row.rules.bad_runs.lasts)


def _suppresses(row: Row) -> bool:
    return bool(row.rules.suppress_tokens or (row.rules.begin_suppress_tokens and tokens.may_begin(row)))


def _may_be_stuck(row: Row) -> bool:
    rules = row.rules
    return _suppresses(row) or any(
        (rules.no_repeat_ngram_size, rules.bad_sequences, rules.processors, rules.temperature, rules.healed)
    )


def _is_cut(row: Row) -> bool:
    return bool(row.rules.temperature and not row.rules.mirostat and row.written >= len(row.rules.replay))


_ORDER = [
    _Rule(lambda row: row.rules.is_negative, guidance.keep_negative),
    _Rule(lambda row: row.rules.negative_prompt, guidance.guide, bytes_per_logit=16),
    _Rule(_penalizes_repeats, tokens.penalize_repeats, tokens_read=tokens.repeat_window),
    _Rule(_penalizes_counts, tokens.penalize_counts, tokens_read=lambda row: row.written),
    _Rule(lambda row: row.rules.no_repeat_ngram_size, tokens.block_ngrams, tokens_read=lambda row: row.length),
    _Rule(lambda row: row.rules.bad_sequences, tokens.block_sequences, tokens_read=_bad_tokens),
    _Rule(_suppresses, tokens.suppress, tokens_read=lambda row: len(row.rules.suppressed)),
    _Rule(lambda row: row.rules.watermark_key, watermark.mark),
    _Rule(lambda row: row.rules.processors, _run_operators, tokens_read=lambda row: row.length),
    _Rule(lambda row: row.written < len(row.rules.healed), tokens.heal, bytes_per_logit=32),
    _Rule(lambda row: row.rules.forced_bos_token_id is not None and row.may_be_at(0), tokens.force_first),
    _Rule(lambda row: row.rules.forced_eos_token_id and row.may_be_at(row.rules.most - 1), tokens.force_last),
    _Rule(_may_be_stuck, tokens.leave_a_way_out),
    _Rule(_is_cut, cuts.cut, bytes_per_logit=73),
    _Rule(lambda row: row.rules.mirostat == 1, mirostat.draw_v1, bytes_per_logit=53),
    _Rule(lambda row: row.rules.mirostat == 2, mirostat.draw_v2, bytes_per_logit=53),
    _Rule(lambda row: row.fewest_written < len(row.rules.replay), tokens.replay),
]
