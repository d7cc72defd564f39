"""Rules that penalize, ban or force tokens. They touch only the scores of the tokens that they name."""

import numpy as np
import torch
from torch import Tensor

from stoker_workers.text.rules.chunks import Chunk
from stoker_workers.text.rules.rows import NO_TOKEN, Row
from stoker_workers.text.rules.upload import upload

NEVER = float("-inf")
# Each takes a byte for every token of the history while it is compared.
_NGRAM_PLACES_AT_ONCE = 16


def repeat_window(row: Row) -> int:
    return row.length if row.rules.repeat_last_n < 0 else min(row.length, row.rules.repeat_last_n)


def penalize_repeats(scores: Tensor, chunk: Chunk) -> Tensor:
    windows = [repeat_window(row) for row in chunk.rows]
    tokens = chunk.recent(max(windows))
    counted = (chunk.ages(max(windows)) <= chunk.column(windows)) & (tokens != chunk.setting("unpenalized"))
    tokens, times = _occurrences(scores, tokens, counted)
    before, penalty = scores.gather(1, tokens), chunk.setting("repetition_penalty")
    after = torch.where(before < 0, before * penalty, before / penalty)
    return scores.scatter_(1, tokens, torch.where(times > 0, after, before))


def penalize_counts(scores: Tensor, chunk: Chunk) -> Tensor:
    longest = max(row.written for row in chunk.rows)
    tokens, times = _occurrences(scores, chunk.recent(longest), chunk.ages(longest) <= chunk.written)
    frequency, presence = chunk.setting("frequency_penalty"), chunk.setting("presence_penalty")
    return scores.scatter_(1, tokens, scores.gather(1, tokens) - times * frequency - (times > 0) * presence)


def block_ngrams(scores: Tensor, chunk: Chunk) -> Tensor:
    width = max(row.length for row in chunk.rows)
    opening = max(row.rules.no_repeat_ngram_size for row in chunk.rows) - 1
    tokens = chunk.recent(opening + width)
    # Line i holds, for each position, the token that lies `opening - i` before it.
    earlier = tokens.unfold(1, width, 1)
    ending = tokens[:, width:, None]
    unused = (chunk.ages(opening) >= chunk.setting("no_repeat_ngram_size")).view(torch.uint8)[:, :, None]
    # Whether the tokens before each position are those before the next one.
    repeats = torch.ones_like(earlier[:, -1], dtype=torch.bool)
    for start in range(0, opening, _NGRAM_PLACES_AT_ONCE):
        lines = slice(start, min(opening, start + _NGRAM_PLACES_AT_ONCE))
        same = (earlier[:, lines] == ending[:, lines]).view(torch.uint8)
        # A CPU is several times as fast at this with bytes as with booleans.
        repeats &= same.bitwise_or_(unused[:, lines]).amin(1).view(torch.bool)
    return _ban(scores, earlier[:, -1], repeats)


def block_sequences(scores: Tensor, chunk: Chunk) -> Tensor:
    runs = [row.rules.bad_runs for row in chunk.rows]
    owners = np.repeat(np.arange(len(runs)), [len(run.sizes) for run in runs])
    sizes = np.concatenate([run.sizes for run in runs])
    width = max(1, int(sizes.max()))
    # Where each run's last token is in the scores, and what moves its opening onto the end of its row's tokens.
    targets = owners * scores.shape[1] + np.concatenate([run.lasts for run in runs])
    shifts = (owners + 1) * width - sizes.cumsum()
    target, shift, size = upload(np.stack([targets, shifts, sizes]), chunk.device)
    openings = upload(np.concatenate([run.openings for run in runs]), chunk.device)

    # Without `output_size`, this would ask the device for it.
    run_of = torch.repeat_interleave(size, output_size=len(openings))
    places = shift[run_of].add_(torch.arange(len(openings), device=chunk.device))
    differs = chunk.recent(width).take(places) != openings
    misses = torch.zeros_like(size, dtype=torch.int32).index_add_(0, run_of, differs.int())
    scores.view(-1).scatter_reduce_(0, target, _ceilings(misses == 0, scores), "amin")
    return scores


def may_begin(row: Row) -> bool:
    return row.may_be_at(_beginning(row))


def suppress(scores: Tensor, chunk: Chunk) -> Tensor:
    rows = chunk.rows
    always = [len(row.rules.suppress_tokens) for row in rows]
    tokens = chunk.padded(
        [row.rules.suppressed[: None if may_begin(row) else count] for row, count in zip(rows, always, strict=True)]
    )
    begins = chunk.written == chunk.column(map(_beginning, rows))
    return _ban(scores, tokens, begins | (torch.arange(tokens.shape[1], device=chunk.device) < chunk.column(always)))


def heal(scores: Tensor, chunk: Chunk) -> Tensor:
    """Holds a row to its choices for as long as it has written only the prompt's own tokens again."""
    expected = chunk.padded([row.rules.healed[: row.written][::-1] for row in chunk.rows])
    is_same = (chunk.recent(expected.shape[1]).flip(1) == expected) | (expected == NO_TOKEN)
    choices = chunk.padded([row.rules.heal_choices[row.written] for row in chunk.rows])
    choices = torch.where(choices == NO_TOKEN, choices[:, :1], choices)
    kept, is_healing = scores.gather(1, choices), is_same.all(1, keepdim=True)
    # What was typed stays, even if a rule bans it.
    is_stuck = is_healing & (kept.amax(1, keepdim=True) == NEVER)
    typed = chunk.column(row.rules.healed[row.written] for row in chunk.rows)
    kept.masked_fill_(is_stuck & (choices == typed), 0)
    return scores.masked_fill_(is_healing, NEVER).scatter_(1, choices, kept)


def force_first(scores: Tensor, chunk: Chunk) -> Tensor:
    return _force(scores, chunk, chunk.setting("forced_bos_token_id"), chunk.written == 0)


def force_last(scores: Tensor, chunk: Chunk) -> Tensor:
    tokens = chunk.padded([row.rules.forced_eos_token_id for row in chunk.rows])
    tokens = torch.where(tokens == NO_TOKEN, tokens[:, :1], tokens)
    return _force(scores, chunk, tokens, chunk.written == chunk.setting("most") - 1)


def replayed(chunk: Chunk) -> Tensor:
    """The token that an earlier attempt wrote in each row's place, or `NO_TOKEN`."""
    rows = chunk.rows
    candidates = chunk.padded([row.rules.replay[row.fewest_written : row.written + 1] for row in rows])
    if chunk.is_exact:
        return candidates
    offsets = chunk.written - chunk.column(row.fewest_written for row in rows)
    last = candidates.shape[1] - 1
    return candidates.gather(1, offsets.clamp(0, last)).masked_fill_(offsets > last, NO_TOKEN)


def replay(scores: Tensor, chunk: Chunk) -> Tensor:
    token = replayed(chunk)
    return _force(scores, chunk, token.clamp(min=0), token != NO_TOKEN)


def leave_a_way_out(scores: Tensor, chunk: Chunk) -> Tensor:
    """A row with no token left would make NaN of everything after this."""
    way_out = chunk.setting("way_out")
    stuck = scores.amax(1, keepdim=True) == NEVER
    return scores.scatter_(1, way_out, scores.gather(1, way_out).masked_fill(stuck, 0))


def _beginning(row: Row) -> int:
    """The place in the output at which `begin_suppress_tokens` applies."""
    return 0 if row.rules.forced_bos_token_id is None else 1


def _force(scores: Tensor, chunk: Chunk, tokens: Tensor, forced: Tensor) -> Tensor:
    """Leaves the rows that are `forced` only their `tokens`. Without slack, the host has chosen no others."""
    if chunk.is_exact:
        return scores.fill_(NEVER).scatter_(1, tokens, 0)
    kept = scores.gather(1, tokens).masked_fill_(forced, 0)
    return scores.masked_fill_(forced, NEVER).scatter_(1, tokens, kept)


def _ban(scores: Tensor, tokens: Tensor, banned: Tensor) -> Tensor:
    columns = tokens.clamp(0, scores.shape[1] - 1)
    return scores.scatter_reduce_(1, columns, _ceilings(banned & (columns == tokens), scores), "amin")


def _ceilings(banned: Tensor, scores: Tensor) -> Tensor:
    return torch.full_like(banned, -NEVER, dtype=scores.dtype).masked_fill_(banned, NEVER)


def _occurrences(scores: Tensor, tokens: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """`tokens` as columns of `scores`, and how often each of those is counted in its row.

    Padding becomes some real column. All entries for one column get the same count, so they write the same score.
    """
    columns = tokens.clamp(0, scores.shape[1] - 1)
    ones = (counted & (columns == tokens)).to(scores.dtype)
    return columns, torch.zeros_like(scores).scatter_add_(1, columns, ones).gather(1, columns)
