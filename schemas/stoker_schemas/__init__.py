"""What Stoker's processes and clients agree on. The package is flat, so that its import paths never change.

Foundations      base, codec, docstrings, errors
Jobs             jobs, requests, events, batches, files, addresses
Workflows        workflows, references, unresolved
Declaring kinds  declarations, inputs, progress, outputs, facts, gen_ai, vocabulary, implied_needs;
                 `kinds` collects them
Text kinds       generation, beam, inspect, text, model_input, deltas, prompts, tools, structured, json_schemas,
                 normal_schema, patterns, tokenize, chat_template, conversations, prefixes
Other kinds      whisper, whisper_config, transcripts; speech; image; embed; rerank; custom, input_schema, places
Operating        access, fleet, history
Settings         config, model_config, config_loader, changes, file_only, default_models, hardware, nvml
Dialects         openai, responses, anthropic, tgi, reasoning_effort
"""

from importlib.metadata import version

__version__ = version("stoker")
