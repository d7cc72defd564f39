"""Runs searches on several real engines, one after another in this process.

Usage: python -m tests.workers.beam.engines CASES.json RESULTS.json
"""

import json
import sys
from pathlib import Path

from stoker_workers.engine import settings


def run(engine, overlap, searches):
    from vllm import EngineArgs, LLMEngine
    from vllm.distributed import cleanup_dist_env_and_memory

    from stoker_workers.beam import job
    from stoker_workers.beam.plan import Plan
    from stoker_workers.beam.scheduler import EXTRA_ARG
    from stoker_workers.beam.search import Search
    from stoker_workers.engine.sampling import exact_params

    config = EngineArgs(**settings.arguments() | engine).create_engine_config()
    # Set afterwards, since vLLM turns it off on a CPU.
    config.scheduler_config.async_scheduling = overlap
    job.install(config)
    llm = LLMEngine.from_vllm_config(config, disable_log_stats=True)
    core, beams = llm.engine_core.engine_core, {}
    pool = core.scheduler.kv_cache_manager.block_pool
    free = pool.get_num_free_blocks()
    for name, (prompt, plan) in searches.items():
        params = exact_params(max_tokens=1, extra_args={EXTRA_ARG: {"plan": plan, "state": None}})
        llm.add_request(name, {"type": "token", "prompt_token_ids": prompt}, params)
    while llm.has_unfinished_requests():
        for output in filter(lambda output: output.finished, llm.step()):
            prompt, plan = searches[output.request_id]
            search = Search(Plan(prompt, **plan), None, output.kv_transfer_params["state"])
            beams[output.request_id] = [(b.tokens, search.plan.score(b)) for b in search.best(plan["num_beams"])]
    facts = {"shares": core.scheduler._blocks is not None, "overlaps": core.batch_queue is not None}
    facts["leaked"] = free - pool.get_num_free_blocks()
    llm.engine_core.shutdown()
    cleanup_dist_env_and_memory()
    return {"beams": beams, "facts": facts}


if __name__ == "__main__":
    cases, results = map(Path, sys.argv[1:])
    found = {}
    for name, case in json.loads(cases.read_text()).items():
        found[name] = run(**case)
        results.write_text(json.dumps(found))
