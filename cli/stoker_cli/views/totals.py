"""The usage and the warnings of many jobs, in words."""

from collections import Counter
from collections.abc import Iterable, Mapping

from stoker_cli.terminal import plain
from stoker_schemas.jobs import TotalUsage


def usage_in_words(usages: Iterable[TotalUsage]) -> str:
    amounts: Counter[str] = Counter()
    for usage in usages:
        amounts.update({"prompt tokens": usage.prompt_tokens, "output tokens": usage.output_tokens})
        amounts.update({unit.replace("_", " "): round(amount) for unit, amount in usage.units.items()})
    used = ", ".join(f"{amount:,} {name}" for name, amount in amounts.items() if amount)
    return plain(f"It used {used}.") if used else ""


def warnings_in_words(counts: Mapping[str, int]) -> list[str]:
    return [plain(f"Warning: {count:,} had {code}.") for code, count in counts.items()]
