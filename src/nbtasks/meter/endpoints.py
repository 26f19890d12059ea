"""Which requests cost money, and in which API's shape their replies state the usage."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

Api = Literal[
    "chat", "responses", "embeddings", "media", "messages", "gemini", "interactions", "bedrock"
]


class Endpoint(NamedTuple):
    """Other services have such paths too, so the body must also have one of any `keys`."""

    path_end: str
    api: Api | None  # None if the reply does not tell what it cost.
    keys: tuple[str, ...] = ()


_BEDROCK_INVOKE = r"/model/.+/invoke(-with-response-stream)?"
_VERTEX_PARTNER = r"(?<!/count-tokens):(rawPredict|streamRawPredict)"
_GOOGLE_MODEL = r"/(publishers/google|v1beta|v1alpha)/models/"

# The first that fits counts.
_POSTED = (
    Endpoint("/chat/completions", "chat"),
    Endpoint("/completions", "chat", ("messages", "prompt")),
    Endpoint("/responses(/compact)?", "responses", ("model", "prompt")),
    Endpoint(r"/v1\w*/decisions", "responses", ("model",)),
    Endpoint("/embeddings", "embeddings", ("model", "input")),
    Endpoint("/messages", "messages", ("model",)),
    Endpoint(f"({_VERTEX_PARTNER}|{_BEDROCK_INVOKE})", "messages", ("anthropic_version",)),
    Endpoint(_VERTEX_PARTNER, "chat"),
    Endpoint(f"({_BEDROCK_INVOKE}|/model/.+/converse(-stream)?)", "bedrock"),
    Endpoint(":(generateContent|streamGenerateContent|embedContent|batchEmbedContents)", "gemini"),
    Endpoint(f"{_GOOGLE_MODEL}[^/]*embedding[^/]*:predict", "gemini"),
    Endpoint("/interactions", "interactions", ("model", "agent")),
    Endpoint("/(images/(generations|edits)|audio/transcriptions)", "media"),
    # These are billed by the picture, the character or the second.
    Endpoint("/(images/variations|audio/speech|audio/translations)", None),
    Endpoint("/v1/(videos(/edits|/extensions|/[^/]+/remix)?|realtime/calls|live/sessions)", None),
    Endpoint(f"{_GOOGLE_MODEL}[^/]+:(predict|predictLongRunning)", None),
    # Batches, training and hosted agents go on after their reply.
    Endpoint("/batches", None, ("input_file_id", "requests")),
    Endpoint("(:batchGenerateContent|:asyncBatchEmbedContent|/batchPredictionJobs)", None),
    Endpoint("/(fine_tuning/jobs|tuningJobs|model-invocation-job|async-invoke)", None),
    Endpoint("/threads(/[^/]+)?/runs", None, ("assistant_id",)),
    Endpoint("/(retrieveAndGenerate(Stream)?|agentAliases/.+/text)", None),
    # Anthropic's Text Completions state no usage.
    Endpoint("/v1/complete", None, ("max_tokens_to_sample",)),
)
# One quick search rules out other traffic. Each ending above begins with one of these two signs.
MAY_BE_PAID = re.compile(f"(?=[/:])({'|'.join(one.path_end for one in _POSTED)})$")
_SOCKET = (
    r"(/(v1|openai)/(realtime(/translations)?|responses|live/sessions.*)"
    r"|[./]BidiGenerate\w+|/interactions/live)$"
)


def address_of(url: object) -> str:
    return unquote(str(url).partition("?")[0]).rstrip("/")


def posted_to(address: str) -> list[Endpoint]:
    """The endpoints that a POST to this address may be for."""
    return [one for one in _POSTED if re.search(f"{one.path_end}$", address)]


def is_model_socket(address: str) -> bool:
    return bool(re.search(_SOCKET, address))
