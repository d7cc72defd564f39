"""Starts Stoker with its default models, runs a few real jobs through the CLI and the SDK, and stops it."""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from rich.console import Console

from stoker import Stoker
from stoker_cli.stack.servers import free_port

STOKER = [sys.executable, "-m", "stoker_cli"]
# Spoken by Piper's voice ljspeech, which was trained on the public-domain LJ Speech recordings.
SPEECH = Path(__file__).with_name("speech.opus")
console = Console(highlight=False, markup=False)


def show(url, *arguments):
    console.rule(subprocess.list2cmdline(["stoker", *arguments]), align="left")
    subprocess.run([*STOKER, *arguments, "--url", url], check=True)


def cancel_in_mid_sentence(client):
    console.rule("A long job, cancelled through the SDK", align="left")
    print(prompt := "The history of lighthouses begins", end="")
    job = client.submit("generation", {"prompt": prompt, "max_new_tokens": 2000})
    for event in client.stream(job):
        print(*(delta.text for delta in event.deltas), sep="", end="", flush=True)
        if event.type == "progress" and event.data["progress"]["done"] >= 20:
            client.cancel(job, wait=0)
    job = client.get(job)
    print(f"\nThe job is {job.status}, and keeps its {job.result.usage.output_tokens} tokens.")


def relay(log):
    """Shows the service's log, but for the line that ends each job: it would land in the middle of the answer."""
    for line in log:
        if " Job job_" not in line:
            console.print(line, end="", style="dim", soft_wrap=True)


def main(folder):
    port = free_port()
    url, data = f"http://127.0.0.1:{port}", folder / "data"
    up = [*STOKER, "up", "--data", data, "--port", str(port)]
    stack = subprocess.Popen(up, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    relaying = threading.Thread(target=relay, args=[stack.stdout], daemon=True)
    relaying.start()
    try:
        while not (data / "stack.json").exists():
            if stack.poll() is not None:
                sys.exit(stack.returncode)
            time.sleep(0.2)
        with Stoker(url) as client:
            client.models()
            show(url, "generate", "Name three lighthouses.", "--max-new-tokens", "60")
            cancel_in_mid_sentence(client)
        show(url, "beam", "The lighthouse keeper", "--raw", "--max-new-tokens", "16")
        show(url, "transcribe", str(SPEECH), "--format", "srt")
        show(url, "jobs")
    finally:
        stack.terminate()
        stack.wait()
        relaying.join(5)
    console.rule("Done. `make up` keeps Stoker running.", align="left")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
