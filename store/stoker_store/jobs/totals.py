"""The usage and the warnings of many jobs, from the sums of migration 12's `measures_of`."""

from collections.abc import Mapping

from stoker_schemas.codec import Json

CACHED = "cached_tokens"
"""Kept among a job's units."""

MEASURES = "measures_of(status, prompt_tokens, output_tokens, counted, warnings)"


def sums_over(jobs: str) -> str:
    """A subquery that gives the sums as one JSON object. `jobs` is a subquery of ended jobs."""
    return f"""(SELECT coalesce(jsonb_object_agg(measure, amount), '{{}}') FROM (
        SELECT measure, sum(amount)::bigint AS amount FROM {jobs} AS ended, {MEASURES} GROUP BY 1) AS sums)"""


def totals_of(sums: Mapping[str, int]) -> Json:
    def named(prefix: str) -> dict[str, int]:
        return {
            name.removeprefix(prefix): amount for name, amount in sums.items() if name.startswith(prefix) and amount
        }

    usage: Json = {name: sums.get(name, 0) for name in ("prompt_tokens", "output_tokens")}
    usage["units"] = {unit: thousandths / 1000 for unit, thousandths in named("unit:").items()}
    usage[CACHED] = int(usage["units"].pop(CACHED, 0))
    return {"usage": usage, "warnings": named("warning:")}
