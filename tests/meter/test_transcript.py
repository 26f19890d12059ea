"""The log has each message of a conversation once, and nothing that is not part of it."""

import base64
import json

import pytest

from nbtasks import read_logs
from nbtasks.meter.transcript import LONGEST_TEXT
from tests.support.metered import ask, chat, client, log_text, records
from tests.support.model_server import MODEL, ModelServer


def user(words):
    return {"role": "user", "content": words}


class Chat:
    path, key, system = "/chat/completions", "messages", {}

    def __init__(self, server):
        self.server, self.history = server, self.opening()

    def opening(self):
        return [{"role": "system", "content": "Be brief"}]

    def send(self, *more):
        self.history += more
        body = {"model": MODEL, self.key: self.history, **self.system}
        self.last = self.said(client.post(self.server.url + self.path, json=body).json())
        self.history += self.last

    def say(self, words):
        self.send(user(words))

    def said(self, reply):
        return [reply["choices"][0]["message"]]

    def answer(self, text):
        self.send(
            {"role": "tool", "tool_call_id": self.last[0]["tool_calls"][0]["id"], "content": text}
        )


class Responses(Chat):
    path, key, system, opening = "/responses", "input", {"instructions": "Be brief"}, list

    def said(self, reply):
        return reply["output"]

    def answer(self, text):
        self.send(
            {"type": "function_call_output", "call_id": self.last[0]["call_id"], "output": text}
        )


class Messages(Chat):
    path, system, opening = "/messages", {"system": [{"type": "text", "text": "Be brief"}]}, list

    def say(self, words):
        """The mark for the prompt cache moves on to the latest message."""
        self.send(user([{"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}]))
        self.history[-2] = user(words)

    def said(self, reply):
        return [{"role": "assistant", "content": reply["content"]}]

    def answer(self, text):
        call = self.last[0]["content"][0]["id"]
        self.send(user([{"type": "tool_result", "tool_use_id": call, "content": text}]))


class Gemini(Chat):
    path, key, opening = f"/models/{MODEL}:generateContent", "contents", list
    system = {"systemInstruction": {"role": "user", "parts": [{"text": "Be brief"}]}}  # noqa: RUF012

    def say(self, words):
        self.send({"role": "user", "parts": [{"text": words}]})

    def said(self, reply):
        return [reply["candidates"][0]["content"]]

    def answer(self, text):
        response = {"name": "lookup", "response": {"output": text}}
        self.send({"role": "user", "parts": [{"functionResponse": response}]})


def conversation(board):
    return list(read_logs(board).messages[["role", "text"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("api", [Chat, Responses, Messages, Gemini])
def test_interleaved_conversations_keep_each_message_once_and_pair_their_calls(board, api):
    script = [("lookup", {"region": "north"}), ("lookup", {"region": "south"})]
    with ModelServer(script) as server, board.track("Compare"):
        north, south = api(server), api(server)
        north.say("North?")
        south.say("South?")
        north.answer("fell")
        south.answer("rose")
        for talk in (north, south, north):
            talk.say("Go on")
    finished = ("assistant", "Finished")
    assert conversation(board) == [
        ("system", "Be brief"),
        *[("user", "North?"), ("user", "South?"), finished, finished],
        *[("user", "Go on"), finished] * 3,
    ]
    results = {result["id"]: result["output"] for result in records("result")}
    pairs = [(call["input"]["region"], results[call["id"]]) for call in records("call")]
    assert [(region, "fell" in text) for region, text in pairs] == [
        ("north", True),
        ("south", False),
    ]
    logs = read_logs(board)
    assert list(logs.tool_calls.outcome) == ["ok", "ok"]
    assert logs.tasks[["n_tool_calls", "output_tokens"]].values.tolist() == [[2, 161]]
    assert board.tasks.n_tool_calls.sum() == 2


@pytest.mark.parametrize(
    "path", ["/chat/completions", "/responses", "/messages", "/models/m:streamGenerateContent"]
)
def test_a_streamed_reply_is_put_together(board, path):
    with ModelServer([("lookup", {"region": "north"})]) as server, board.track("Ask"):
        for _ in range(2):
            client.post(server.url + path, json=chat("Hello", stream=True))
    assert [(call["tool"], call["input"]) for call in records("call")] == [
        ("lookup", {"region": "north"})
    ]
    assert [reply["text"] for reply in records("reply")] == [None, "Finished"]


def test_a_trimmed_history_under_a_changing_system_prompt_is_not_logged_again(board):
    with ModelServer() as server, board.track("Talk"):
        talk = Chat(server)
        for turn in range(20):
            talk.history = [{"role": "system", "content": f"Turn {turn}"}, *talk.history[1:][-6:]]
            talk.say(f"Question {turn}")
    assert conversation(board) == [
        said
        for n in range(20)
        for said in (("system", f"Turn {n}"), ("user", f"Question {n}"), ("assistant", "Finished"))
    ]


def test_a_conversation_that_began_elsewhere_is_logged_whole(board):
    history = [user("Hello"), {"role": "assistant", "content": "Hi"}, user("Why?")]
    with ModelServer() as server, board.track("Talk"):
        ask(server, messages=history)
    assert [text for _, text in conversation(board)] == ["Hello", "Hi", "Why?", "Finished"]


def test_the_log_has_no_header_query_image_or_embedding_and_cuts_long_text(board):
    picture = base64.b64encode(bytes(range(256)) * 40).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}
    body = chat([{"type": "text", "text": "See"}, image], "long " * LONGEST_TEXT, "odd \ud800")
    with ModelServer([("save", {"text": "x " * LONGEST_TEXT})]) as server, board.track("Look"):
        url, headers = f"{server.url}/chat/completions?key=in-query", {"x-api-key": "in-header"}
        client.post(url, content=json.dumps(body), headers=headers)
        client.post(f"{server.url}/embeddings", json={"model": MODEL, "input": ["a document"]})
    hidden = ("in-query", "in-header", picture[:40], "a document", "0.123456")
    assert [word for word in hidden if word in log_text()] == []
    seen, long, odd, embedded = (text for _, text in conversation(board))
    assert seen == f"See\n[image, {len(json.dumps(image)):,} bytes]"
    assert (len(long), odd[:4], embedded[:12]) == (LONGEST_TEXT, "odd ", "[embeddings,")
    assert len(records("call")[0]["input"]["text"]) == LONGEST_TEXT


def test_a_conversation_that_the_server_keeps_can_repeat_its_words(board):
    with ModelServer(faults=[None, 500]) as server, board.track("Talk"):
        for previous in (None, "reply-0", "reply-0", "reply-1"):
            body = {"model": MODEL, "input": "Go on", "previous_response_id": previous}
            client.post(f"{server.url}/responses", json=body)
    assert conversation(board) == [("user", "Go on"), ("assistant", "Finished")] * 3
