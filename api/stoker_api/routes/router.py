"""The router of each group of routes."""

from typing import Any

from fastapi import APIRouter


class Router(APIRouter):
    """Its routes are complete as they are declared, with their function's name as their operation's id."""

    def __init__(self, **options: Any) -> None:
        super().__init__(generate_unique_id_function=lambda route: route.name, **options)
