"""What each logits rule takes of a GPU in one step, counted on tensors that have shapes but no data."""

import argparse

from tests.workers.text.device_watch import MIB
from tests.workers.text.test_rule_costs import QWEN, RULES, step, together


def main(rows, vocab_size, length):
    cases = RULES | {"all": together("mirostat_1", "mirostat_2", "window", "replay")}
    print(f"{'':14} {'peak MiB':>8} {'operations':>11} {'for 8 rows':>11}")
    for name, rules in cases.items():
        full, few = (step(rules, count, vocab_size, length) for count in (rows, 8))
        print(f"{name:14} {full.peak / MIB:8.0f} {full.operations:11} {few.operations:11}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--vocab-size", type=int, default=QWEN)
    parser.add_argument("--length", type=int, default=32_768)
    main(**vars(parser.parse_args()))
