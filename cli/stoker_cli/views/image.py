"""Shows a job of kind `image`."""

from stoker import Job
from stoker_cli.terminal import write
from stoker_cli.views.bar import CountingBar


class StepBar(CountingBar):
    def __init__(self) -> None:
        super().__init__("Drawing")


class ImageView(StepBar):
    """Ends with the images' URLs."""

    def finish(self, job: Job) -> None:
        self.close()
        for image in getattr(job.result, "images", ()):
            write(f"{image.url}\n")
