"""Workflows for the chaos run, and their checks."""

from collections import Counter

from stoker import Steps, item, join
from tests.support.scripted import expected_text, script

ITEMS, TOKENS = 6, 4
JOBS = ITEMS + 2


def steps():
    """One job, a job for each of its tokens, and one that joins their texts."""
    made = Steps()
    numbers = made.add("first", "generation", script(ITEMS, step=0.01)).result("/outputs/0/token_ids")
    prompt = join('{"step": 0.01, "item": ', item(), "}")
    each = made.add("each", "generation", {"prompt": prompt, "max_new_tokens": TOKENS}, for_each=numbers)
    made.add("last", "generation", {"prompt": join(each.result("/outputs/0/text")), "max_new_tokens": 1})
    return made


def violations_of(workflow, stored, endings):
    """`stored` has every job by its id, and `endings` how often Postgres saw each end."""
    if workflow.status != "succeeded":
        return Counter({"workflows that were stuck or failed": 1})
    [first], each, [last] = ([stored[job] for job in step.jobs] for step in workflow.steps.values())
    parents_and_children = [*((first, job) for job in each), *((job, last) for job in each)]
    prompts = [f'{{"step": 0.01, "item": {number}}}' for number in range(ITEMS)] + [expected_text(TOKENS) * ITEMS]
    return Counter(
        {
            "workflows that were stuck or failed": 0,
            "steps with other than one result": sum(endings[job.id] != 1 for job in (first, *each, last)),
            "steps that started before a parent had ended": sum(
                child.created_at < parent.finished_at for parent, child in parents_and_children
            ),
            "workflows with a wrong input": [job.input["prompt"] for job in (*each, last)] != prompts,
        }
    )
