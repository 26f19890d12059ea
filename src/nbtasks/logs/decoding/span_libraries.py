"""Libraries that follow the GenAI conventions in part, and keep the rest under their own names."""

from __future__ import annotations

from nbtasks.core.tool_values import Fields, as_list, as_object

# Some libraries follow the GenAI conventions in part, and keep the rest under their own names.
_NAMES = {
    # Vercel's AI SDK.
    "ai.toolCall.name": "gen_ai.tool.name",
    "ai.toolCall.args": "gen_ai.tool.call.arguments",
    "ai.toolCall.result": "gen_ai.tool.call.result",
    "ai.prompt.messages": "gen_ai.input.messages",
    "ai.response.text": "gen_ai.completion.0.content",
    "ai.usage.cachedInputTokens": "gen_ai.usage.cache_read.input_tokens",
    "ai.usage.inputTokenDetails.cacheWriteTokens": "gen_ai.usage.cache_creation.input_tokens",
    # Google's Agent Development Kit.
    "gcp.vertex.agent.tool_call_args": "gen_ai.tool.call.arguments",
    "gcp.vertex.agent.tool_response": "gen_ai.tool.call.result",
}


def conventional(attributes: Fields) -> Fields:
    """The same attributes, also under the names that the conventions give them."""
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # Google's sum of parallel calls.
        return {}
    found = {name: attributes[own] for own, name in _NAMES.items() if own in attributes}
    if asked := as_list(as_object(attributes.get("gcp.vertex.agent.llm_request")).get("contents")):
        found["gen_ai.input.messages"] = asked
    if said := as_object(attributes.get("gcp.vertex.agent.llm_response")).get("content"):
        found["gen_ai.output.messages"] = [said]
    return found | attributes
