"""How each kind of job is shown while it runs."""

from stoker_cli.views.base import View
from stoker_cli.views.beam import BeamView
from stoker_cli.views.custom import CustomView
from stoker_cli.views.embed import EmbedView
from stoker_cli.views.image import ImageView
from stoker_cli.views.inspect import InspectView
from stoker_cli.views.rerank import RerankView
from stoker_cli.views.speech import SpeechView
from stoker_cli.views.text import TextView
from stoker_cli.views.whisper import WhisperView

VIEWS: dict[str, type[View]] = {
    "generation": TextView,
    "beam": BeamView,
    "whisper": WhisperView,
    "image": ImageView,
    "embed": EmbedView,
    "custom": CustomView,
    "speech": SpeechView,
    "rerank": RerankView,
    "inspect": InspectView,
}
