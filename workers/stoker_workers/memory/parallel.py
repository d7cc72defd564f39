"""How many GPUs a model's `engine` table asks for."""

from stoker_schemas.codec import Json


def cards_of(engine: Json, available: int) -> int:
    """Those on this machine."""
    replicas = whole(engine, "data_parallel_size_local", whole(engine, "data_parallel_size", 1))
    cards = whole(engine, "tensor_parallel_size", 1) * whole(engine, "pipeline_parallel_size", 1) * replicas
    if "ray" in (engine.get("distributed_executor_backend"), engine.get("data_parallel_backend")):
        # The rest are on the cluster's other machines.
        return min(cards, available)
    return max(1, cards // whole(engine, "nnodes", 1))


def whole(engine: Json, name: str, default: int) -> int:
    """A value that is no positive whole number is left for vLLM to refuse."""
    value = engine.get(name)
    return value if isinstance(value, int) and value > 0 else default
