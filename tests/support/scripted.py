"""A runner for lifecycle tests. It does whatever the JSON in its prompt, or its last message, says.

step        seconds per token; jobs with the same step advance together, as in an engine
after       a file that must exist before the first token
sleep       seconds before the first token
signed      each token names its attempt, so that text from two attempts cannot be mistaken for one
text        the text of each token
returns     a result in place of what it reported: fine, or odd, which is not JSON
then        after `at` tokens: fail, refuse, crash, exit, hang, block, spin, pause, save, warn, bad_update or report
"""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from stoker_schemas.errors import refused_option
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers.runner import EngineDead, Runner

RUNNER = "tests.support.scripted:ScriptedRunner"
_LIMITS = ("context_length", "vocab_size", "voices")


def script(tokens=3, **plan):
    return {"prompt": json.dumps(plan), "max_new_tokens": tokens}


def expected_text(tokens):
    return "".join(f"{index} " for index in range(tokens))


def plan_in(given):
    text = given.messages[-1].text if given.messages else given.prompt or ""
    return json.loads(text) if text.startswith('{"') else {}


class ScriptedRunner(Runner):
    async def load(self):
        engine = self.setup.config.engine
        if (gate := engine.get("fail_while_exists")) and Path(gate).exists():
            raise RuntimeError(Path(gate).read_text())
        while (gate := engine.get("load_while_exists")) and Path(gate).exists():
            self.setup.say("waiting at the gate")
            await asyncio.sleep(0.05)
        self._steps, self._active, self._hung = {}, 0, False
        limits = ModelLimits(**{name: engine[name] for name in _LIMITS if name in engine})
        return ModelFacts(revision=os.environ.get("SCRIPTED_REVISION", "r1"), limits=limits)

    def check(self):
        return {"batch": self._active, "kv_usage": self._active / self.setup.config.slots}

    async def run(self, work):
        self._active += 1
        try:
            await self._write(work, plan := plan_in(work.input), work.input.max_new_tokens or 3)
            if work.kind == "beam":
                return {"outputs": [{"text": "", "token_ids": [], "score": 0, "logprob": 0}]}
            return {"fine": {"outputs": []}, "odd": {"outputs": object()}}.get(plan.get("returns"))
        finally:
            self._active -= 1

    async def _write(self, work, plan, total):
        step, then, at, text = plan.get("step"), plan.get("then"), plan.get("at", 0), plan.get("text")
        signature = f"@{work.id.rpartition('-')[2]}" if plan.get("signed") else ""
        done = len(work.result["outputs"][0]["token_ids"]) if work.result else 0
        while plan.get("after") and not Path(plan["after"]).exists():
            await asyncio.sleep(0.02)
        if plan.get("sleep"):
            await asyncio.sleep(plan["sleep"])
        for index in range(done, total):
            if step:
                await self._next_step(step)
            if then and index == max(at, done):
                await self._misbehave(work, then, plan)
            if self._hung:
                await asyncio.Event().wait()
            reason = "length" if index == total - 1 else None
            delta = {"index": 0, "text": text or f"{index}{signature} ", "token_ids": [index], "finish_reason": reason}
            if getattr(work.input, "logprobs", None) is not None:
                delta["tokens"] = [{"id": index, "text": delta["text"], "logprob": 0, "special": False, "top": []}]
            progress = {"done": index + 1, "total": total, "unit": "tokens"}
            result = {"usage": {"prompt_tokens": 1, "output_tokens": index + 1}, "seed": None}
            if "cached" in plan:
                result["usage"]["cached_tokens"] = plan["cached"]
            work.report({"progress": progress, "deltas": [delta], "result": result})

    def _next_step(self, step):
        loop = asyncio.get_running_loop()
        if step not in self._steps:
            self._steps[step] = []
            loop.call_later(step - time.monotonic() % step, self._end_step, step, time.monotonic() // step)
        self._steps[step].append(future := loop.create_future())
        return future

    def _end_step(self, step, number):
        # The loop's timers may fire a little early.
        if time.monotonic() // step == number:
            asyncio.get_running_loop().call_later(0.001, self._end_step, step, number)
            return
        for future in self._steps.pop(step):
            if not future.done():
                future.set_result(None)

    async def _misbehave(self, work, then, plan):
        match then:
            case "fail":
                raise RuntimeError(plan.get("message", "scripted failure"))
            case "refuse":
                raise refused_option("prompt", "Only a worker could see that this is wrong.")
            case "crash":
                raise EngineDead("The engine died. scripted crash")
            case "exit":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                self._hung = True
            case "block":
                time.sleep(plan["seconds"])
            case "spin":
                until = time.monotonic() + plan["seconds"]
                while time.monotonic() < until:
                    pass
            case "pause":
                if "touch" in plan:
                    Path(plan["touch"]).touch()
                while not Path(plan["until"]).exists():
                    await asyncio.sleep(0.02)
            case "save":
                file_id = await work.save(b"output", "out.png", "image/png")
                work.report({"result": {"images": [{"file_id": file_id}]}})
            case "warn":
                work.warn("scripted", "On purpose.")
            case "bad_update":
                work.report({"deltas": [{"text": "no index"}]})
            case "report":
                work.report(plan["update"])
