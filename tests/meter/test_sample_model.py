import httpx
import pytest

from nbtasks import Board, Stopped, samples
from tests.support.needs import need_module

MESSAGES = [{"role": "user", "content": "The soup was great."}]


@pytest.mark.frameworks
@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_of_the_real_sdk_stops_at_its_budget(stream):
    client = need_module("openai").OpenAI(base_url=samples.serve_model(), api_key="none")
    answers = []
    with pytest.raises(Stopped), Board().track("Read", budget=0.015, timeout=0.1):
        for _ in range(5):
            reply = client.chat.completions.create(model="gpt-4o", messages=MESSAGES, stream=stream)
            said = list(reply).pop().choices[0].delta if stream else reply.choices[0].message
            answers.append(said.content)
    assert answers == ["happy", "happy"]


@pytest.mark.parametrize(
    ("path", "body"),
    [("responses", {"model": "m", "messages": []}), ("chat/completions", {}), ("", [])],
)
def test_it_says_what_it_answers(path, body):
    reply = httpx.post(f"{samples.serve_model()}/{path}", json=body)
    assert reply.status_code == 400
    assert "only chat completions" in reply.json()["error"]["message"]
