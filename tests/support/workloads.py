"""Prompts that share prefixes, as people send them. Each word is one token."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

_WORDS = [
    "the",
    "sea",
    "ship",
    "light",
    "wind",
    "rock",
    "night",
    "keeper",
    "storm",
    "wave",
    "lamp",
    "north",
    "bell",
    "rope",
    "sail",
    "tower",
    "fog",
    "tide",
]


def words(rng, count):
    return " ".join(rng.choices(_WORDS, k=count))


def document_questions(rng, documents, questions, tokens):
    """Sorted by document."""
    texts = [words(rng, tokens) for _ in range(documents)]
    return [f"{text}\n\nQuestion: {words(rng, 8)}?\nAnswer:" for text in texts for _ in range(questions)]


def chats(reply, seed, count, turns, tokens, think_seconds=0.0):
    """Holds conversations side by side. `reply` takes the messages, and returns text and usage. Gives each usage."""

    def chat(number):
        rng, messages, usages = random.Random(f"{seed} {number}"), [], []
        for _ in range(turns):
            time.sleep(rng.uniform(0, 2 * think_seconds))
            messages.append({"role": "user", "content": words(rng, tokens)})
            text, usage = reply(messages)
            messages.append({"role": "assistant", "content": text})
            usages.append(usage)
        return usages

    with ThreadPoolExecutor(count) as threads:
        return [usage for usages in threads.map(chat, range(count)) for usage in usages]


def replies_of(client, new_tokens, **options):
    def reply(messages):
        job = client.run(
            "generation", {"messages": messages, "max_new_tokens": new_tokens, "ignore_eos": True}, **options
        )
        return job.text, job.result.usage

    return reply
