"""Runs in the clients' own environment. Each does a chat, a stream, a tool loop and typed output on its defaults.

The test sets the variables that point them at its server and turn tracing off. What they got is printed as JSON.
"""

import asyncio
import json
import os
import traceback

import agents
import anthropic
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from parrot import call, saying
from pydantic import BaseModel

MODEL = "parrot"
HELLO, ASK = saying("Hello there."), saying(call("weather", city="Oslo"))
PLACE = {"city": "Oslo", "people": 700000}
AS_JSON = saying(json.dumps(PLACE))


class Place(BaseModel):
    city: str
    people: int


def weather(city: str) -> str:
    """The weather in a city."""
    return saying(f"Sunny in {city}.")


def user(text):
    return [{"role": "user", "content": text}]


async def openai_responses():
    responses = openai.OpenAI().responses
    yield responses.create(model=MODEL, input=HELLO).output_text
    with responses.stream(model=MODEL, input=HELLO) as stream:
        yield "".join(event.delta for event in stream if event.type == "response.output_text.delta")

    class Weather(BaseModel):
        city: str

    tools = [openai.pydantic_function_tool(Weather, name="weather")]
    first = responses.parse(model=MODEL, input=ASK, tools=tools)
    made = first.output[-1]
    result = {"type": "function_call_output", "call_id": made.call_id, "output": weather(made.parsed_arguments.city)}
    yield responses.parse(model=MODEL, input=[*user(ASK), *first.output, result], tools=tools).output_text
    yield responses.parse(model=MODEL, input=AS_JSON, text_format=Place).output_parsed


async def anthropic_messages():
    client, asked = anthropic.Anthropic(), {"model": MODEL, "max_tokens": 1024}
    yield client.messages.create(messages=user(HELLO), **asked).content[0].text
    with client.messages.stream(messages=user(HELLO), **asked) as stream:
        yield "".join(stream.text_stream)
    runner = client.beta.messages.tool_runner(messages=user(ASK), tools=[anthropic.beta_tool(weather)], **asked)
    yield runner.until_done().content[0].text
    yield client.messages.parse(messages=user(AS_JSON), output_format=Place, **asked).parsed_output


async def agents_sdk():
    agent = agents.Agent(name="a", model=MODEL, instructions="Be brief.", tools=[agents.function_tool(weather)])
    yield (await agents.Runner.run(agent, HELLO)).final_output
    run = agents.Runner.run_streamed(agent, HELLO)
    events = [event.data async for event in run.stream_events() if event.type == "raw_response_event"]
    yield "".join(event.delta for event in events if event.type == "response.output_text.delta")
    yield (await agents.Runner.run(agent, ASK)).final_output
    yield (await agents.Runner.run(agents.Agent(name="b", model=MODEL, output_type=Place), AS_JSON)).final_output


async def pydantic_agent(provider):
    model = f"{provider}:{MODEL}"
    agent = pydantic_ai.Agent(model, instructions="Be brief.", tools=[weather])
    yield (await agent.run(HELLO)).output
    async with agent.run_stream(HELLO) as run:
        yield "".join([text async for text in run.stream_text(delta=True)])
    yield (await agent.run(ASK)).output
    yield (await pydantic_ai.Agent(model, output_type=Place).run(saying(call("final_result", **PLACE)))).output


async def langchain(provider, typed=AS_JSON, **options):
    model = init_chat_model(MODEL, model_provider=provider, **options)
    yield model.invoke(HELLO).text
    yield "".join(chunk.text for chunk in model.stream(HELLO))
    yield create_agent(model, [weather]).invoke({"messages": user(ASK)})["messages"][-1].text
    yield model.with_structured_output(Place).invoke(typed)


CLIENTS = {
    "openai": openai_responses,
    "anthropic": anthropic_messages,
    "agents": agents_sdk,
    "pydantic-ai": lambda: pydantic_agent("openai"),
    "pydantic-ai-chat": lambda: pydantic_agent("openai-chat"),
    "pydantic-ai-anthropic": lambda: pydantic_agent("anthropic"),
    "langchain": lambda: langchain("openai"),
    "langchain-responses": lambda: langchain("openai", use_responses_api=True),
    "langchain-anthropic": lambda: langchain("anthropic", typed=saying(call("Place", **PLACE))),
}


async def main():
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        assert os.environ[name].startswith("http://127.0.0.1:")
    agents.set_tracing_disabled(True)
    got = {name: [] for name in CLIENTS}
    for name, client in CLIENTS.items():
        try:
            async for value in client():
                got[name].append(value.model_dump() if isinstance(value, Place) else value)
        except Exception:
            got[name].append(traceback.format_exc())
    print(json.dumps(got))


asyncio.run(main())
