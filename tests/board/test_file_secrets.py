"""Passwords and tokens stay out of `memory/`, and whole in the store."""

import pytest

from nbtasks import Board
from nbtasks.core.secrets import mask_secrets

SECRET = "hunter2Hunter2hunter2"


@pytest.mark.parametrize(
    "shape",
    [
        "DATABASE_URL=postgres://app:X@db/prod npm start", "redis://:X@cache", "PGPASSWORD=X psql",
        "export AWS_SECRET_ACCESS_KEY='X X'", "STRIPE_KEY=X run", "DB_PASS=X run",
        "run --password X", "run --api-key=X", "run --auth-token X", "mysql -u root -pX db",
        "sshpass -p X ssh a", "docker login -u a -p X", "redis-cli -a X", "curl -u ada:X host",
        'curl -H "Authorization: Bearer X"', "curl -H 'X-Api-Key: X'".replace("X-", "x-"),
        "get /a?b=1&access_token=X&c=2", "git clone https://X@example.org/a", "used ghp_X",
        '{"password": "X"}', "password: X", "Uid=ada;Pwd=X;",
        "sk-X", "ALTER USER a PASSWORD 'X'",
        "-----BEGIN RSA PRIVATE KEY-----\nX\nX\n-----END RSA PRIVATE KEY-----",
    ],
)  # fmt: skip
def test_a_secret_is_masked_wherever_it_stands(file, shape):
    text, board = shape.replace("X", SECRET), Board()
    assert mask_secrets(mask_secrets(text)) == mask_secrets(text)
    task = board.add(text, description=text)
    board.attach(task, command=text, host="far")
    board.note(task, text)
    assert "hunter" not in file.read()
    file.edit("🔄 进行中", "⏸️")
    kept = board[task.id]
    assert (kept.subject, kept.description, kept.notes) == (text, text, (text,))
    assert ([job.command for job in kept.jobs], kept.status) == ([text], "paused")
    board.complete(task, f"{'x ' * 25}{text}")
    assert "hunter" not in file.read() + file.daily_notes()


@pytest.mark.parametrize(
    "text",
    [
        "Reject empty passwords", "Rotate the token: ask Ada", "train --max-tokens 100 -p 8",
        "API_KEY=$API_KEY run", "http://localhost:8888/a@b", "sort(key=len)", "tokenizer=bert",
        "run --password-file a.txt", "mkdir -p out", "task-runner-for-the-nightly-build",
        '["password", "email"]', '["--password", "--verbose"]', '["mysql", "-p", "sales"]',
        '{"name": "PORT", "value": "80"}', "<tokens>12</tokens>", 'grep "token=" a.txt',
    ],
)  # fmt: skip
def test_ordinary_text_is_not_masked(text):
    assert mask_secrets(text) == text
