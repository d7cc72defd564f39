# /// script
# requires-python = ">=3.14"
# dependencies = ["cloudcoil-models-keda==2.20.2.1", "cloudcoil-models-prometheus-operator==0.93.1.1"]
# ///
"""Prints the definitions of the custom resources that the chart uses. Run it with `uv run`.

The operators publish theirs in no package registry. These models are generated from them, and keep each field's name
and type, and which fields are required.
"""

import json

from cloudcoil.models.keda.v1alpha1 import ScaledObject, TriggerAuthentication
from cloudcoil.models.prometheus_operator.v1 import ServiceMonitor

KEPT = {"type", "enum", "required", "pattern", "minimum", "maximum"}


def structural(schema, definitions):
    """A JSON Schema in the form that Kubernetes takes, with no references and no unions."""
    if "$ref" in schema:
        return structural(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
        return structural(choices[0], definitions) if len(choices) == 1 else {"x-kubernetes-int-or-string": True}
    result = {key: value for key, value in schema.items() if key in KEPT}
    if "items" in schema:
        result["items"] = structural(schema["items"], definitions)
    elif "properties" in schema:
        result["properties"] = {name: structural(field, definitions) for name, field in schema["properties"].items()}
    elif isinstance(schema.get("additionalProperties"), dict):
        result["additionalProperties"] = structural(schema["additionalProperties"], definitions)
    elif schema.get("type", "object") == "object":
        result["x-kubernetes-preserve-unknown-fields"] = True
    return result


def definition(model):
    schema, plural = model.model_json_schema(), f"{model.__name__.lower()}s"
    group, version = schema["properties"]["apiVersion"]["default"].split("/")
    root = {"type": "object", "properties": {"spec": structural(schema["properties"]["spec"], schema["$defs"])}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": model.__name__, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}],
        },
    }


if __name__ == "__main__":
    items = [definition(model) for model in (ScaledObject, TriggerAuthentication, ServiceMonitor)]
    print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
