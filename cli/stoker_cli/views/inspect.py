"""Shows a job of kind `inspect`."""

import math

from stoker import Job
from stoker_cli.terminal import notes, out, table
from stoker_cli.views.bar import CountingBar
from stoker_schemas.inspect import InspectResult


class InspectView(CountingBar):
    def __init__(self) -> None:
        super().__init__("Reading")

    def finish(self, job: Job) -> None:
        self.close()
        if not (isinstance(result := job.result, InspectResult) and result.tokens):
            return
        tokens = table("Token", "Probability", "Confidence")
        for token in result.tokens:
            scores = () if token.logprob is None else (f"{math.exp(token.logprob):.2%}", f"{token.confidence:.2f}")
            tokens.add_row(repr(token.text), *scores)
        out.print(tokens)
        if lens := result.tokens[-1].lens:
            layers = table("Layer", "Its guesses at the next token")
            for layer, guesses in zip(result.layers, lens, strict=True):
                layers.add_row(str(layer), "  ".join(f"{one.text!r} {math.exp(one.logprob):.0%}" for one in guesses))
            out.print()
            out.print(layers)
        if result.tensors:
            shapes = ", ".join(f"{name} {shape}" for name, shape in result.shapes.items())
            notes.print(f"{result.tensors.file_id} holds {shapes}.", style="dim")
