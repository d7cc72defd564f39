"""What a beam search asks of the GPU's model runner, counted under Triton's interpreter."""

import tempfile
from pathlib import Path

from bench.common import deployment, verdict
from tests.workers.gpu_runner import checkpoints, costs
from tests.workers.gpu_runner.cases import CONTEXT
from tests.workers.gpu_runner.pool import Pool, interpreter_preload, probed

STEPS, OTHERS = 32, 8


def main():
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.text(source := Path(folder, "text"))
        model = {"source": str(source), "engine": probed(Path(folder, "journal")) | {"max_num_seqs": 64}}
        with (
            deployment(models={"text": model}, forks=interpreter_preload()) as cluster,
            Pool(cluster.start(workers=()), "text") as pool,
        ):
            passes = costs.passes_beside_other_jobs(pool, STEPS, OTHERS)
            lengths = (4, CONTEXT - 20)
            sent = [max(step.sent_bytes for step in costs.later_steps(pool, length)) for length in lengths]
    verdict(f"Passes for {STEPS} steps beside {OTHERS} jobs", passes, "1.1 times at most", passes <= 1.1 * STEPS)
    verdict(f"Bytes of a step, for prompts of {lengths} tokens", sent, "no growth", sent[1] <= 1.05 * sent[0])


if __name__ == "__main__":
    main()
