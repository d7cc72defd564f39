"""Eight image jobs at once against one at a time, through the whole service. Then a job whose worker is killed."""

import tempfile
import time

import numpy as np

from bench.common import deployment, paired, verdict
from bench.image import build
from tests.support.cluster import kill
from tests.workers.image.drawing import made

JOBS, ROUNDS = 8, 4
# Side, steps and the least gain. At the small size a pass does not fill the cores.
SIZES = [(64, 20, 1.5), (512, 6, 1)]


def order(side, steps, seed):
    return {"prompt": f"lighthouse {seed}", "width": side, "height": side, "num_inference_steps": steps, "seed": seed}


def draw_all(client, model, side, steps):
    """All are submitted at once, so the queue is never empty. The model's slots decide how many run."""
    began = time.perf_counter()
    jobs = [client.submit("image", order(side, steps, seed), model=model) for seed in range(JOBS)]
    jobs = [client.wait(job) for job in jobs]
    return time.perf_counter() - began, np.array([made(client, job) for job in jobs])


def compare(client, side, steps, least):
    times, pixels = {"alone": [], "together": []}, {}
    for number in range(ROUNDS + 1):
        for model in sorted(times, reverse=bool(number % 2)):
            took, pixels[model] = draw_all(client, model, side, steps if number else 1)
            times[model] += [took] * bool(number)
    print(f"{side}x{side}, seconds:", {model: [round(one, 2) for one in took] for model, took in times.items()})
    ratio, error = paired(times["alone"], times["together"])
    verdict(
        f"{side}x{side}", f"{ratio:.2f} times as fast, standard error {error:.2f}", f"{least} at least", ratio >= least
    )
    distance = np.abs(pixels["alone"] - pixels["together"]).max()
    verdict(f"{side}x{side}, pixels", f"{distance} levels apart", "2 at most", distance <= 2)


def resume(cluster):
    client, given = cluster.client, order(512, 30, 0)
    whole = client.run("image", given, model="alone")
    worker = cluster.worker_of(job := client.submit("image", given, model="alone"))
    next(event for event in client.stream(job) if event.type == "progress" and event.data["progress"]["done"] >= 15)
    kill(worker)
    cluster.start_worker("alone")
    job = client.wait(job)
    assert job.attempt == 2
    distance = np.abs(np.array(made(client, whole)) - made(client, job)).max()
    verdict("A resumed job's pixels", f"{distance} levels apart", "2 at most", distance <= 2)


def main():
    with tempfile.TemporaryDirectory() as folder:
        build(folder)
        model = {"task": "image", "source": folder}
        with deployment(models={"alone": model | {"slots": 1}, "together": model | {"slots": JOBS}}) as cluster:
            cluster.start(workers=["alone", "together"])
            for size in SIZES:
                compare(cluster.client, *size)
            resume(cluster)


if __name__ == "__main__":
    main()
