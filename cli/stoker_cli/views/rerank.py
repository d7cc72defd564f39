"""Shows a job of kind `rerank`."""

from stoker import Job
from stoker_cli.terminal import write
from stoker_cli.views.bar import CountingBar


class RerankView(CountingBar):
    def __init__(self) -> None:
        super().__init__("Ranking")

    def finish(self, job: Job) -> None:
        self.close()
        for ranked in getattr(job.result, "results", ()):
            text = " ".join(job.input["documents"][ranked.index].split())
            write(f"{ranked.score:.4f}\t{ranked.index}\t{text}\n")
