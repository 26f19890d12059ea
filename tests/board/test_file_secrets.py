"""Passwords and tokens stay out of `memory/`, and whole in the store."""

import subprocess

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
        'os.environ["OPENAI_API_KEY"] = "X"', "config['password'] = 'X'", 'api_key: str = "X"',
        'token: str | None = "X"', 'password     = "X"', "secret := `X`", "'password' => 'X'",
        'setdefault("DB_PASSWORD", "X")', 'getenv("API_KEY", default="X")', 'auth=("me", "X")',
        'HTTPBasicAuth(user, "X")', 'password = SecretStr("X")', 'API_KEY = (\n  "X"\n)',
        'headers["Authorization"] = "Basic X"', "password: `X`", "**Password**: X", "密码：X",
        "**API key:** X", "aws configure set aws_secret_access_key X", "ENV API_TOKEN X",
        "%env API_KEY X", "IDENTIFIED BY 'X'", "password: |\n  X", "the password is X",
        "machine h login me password X", "gh secret set API_TOKEN --body X", "DB_PASSWORD=a&X",
        "echo X | docker login --password-stdin", "curl a \\\n  -u me:X", "mysql \\\n -pX",
        "1\t- name: DB_PASSWORD\n2\t  value: X", "+- name: DB_PASSWORD\n+  value: X",
        'smtp.login("ada@example.org", "X")', "ftp.login(os.getenv('U', 'a'), 'X')", 'login("X")',
        'auth=(env["USER"], "X")', '{"auth": ("ada lee", "X")}', 'authenticate(\n  user,\n  "X")',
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
        "Set API_TOKEN before running", "Move the password argon2id hashing", "token OAuth2 flow",
        "The token is base64-encoded", "Rotate API_KEY 2026-03-02", 'df.select("token", "label")',
        'os.environ["API_KEY"] == other', "token: str = None", "修改密码：等3天", "`token=` or `b`",
        'smtp.login("ada", password)', 'print(login(user), "done")', 'require_auth("admin")',
        '["API_KEY", "DB_URL"]', "max_tokens = 100", "- token\n- secret\n+ password",
    ],
)  # fmt: skip
def test_ordinary_text_is_not_masked(text):
    assert mask_secrets(text) == text


@pytest.mark.parametrize(
    "shape",
    [
        "  1\t- name: DB_PASSWORD\n  2\t  value: X", "+- name: DB_PASSWORD\n+  value: X",
        " - name: DB_PASSWORD\n-  value: X1\n+  value: X2", "run\n+--token X",
    ],
)  # fmt: skip
def test_a_diff_or_a_listing_hides_no_secret_from_the_mask(shape):
    masked = mask_secrets(shape.replace("X", SECRET))
    assert masked == shape.replace("X1", "X").replace("X2", "X").replace("X", "•••")


def test_what_follows_a_secret_stays():
    assert mask_secrets("/a?token=b&c=2 TOKEN=d&&ls") == "/a?token=•••&c=2 TOKEN=•••&&ls"


def test_git_ignores_the_copy_that_jupyter_keeps_of_the_file(project, file):
    board = Board()
    board.add("Deploy")
    typed = file.edit("Deploy", f"Deploy with password={SECRET}")
    (file.folder / ".ipynb_checkpoints").mkdir()
    (file.folder / ".ipynb_checkpoints" / "tasks-checkpoint.md").write_text(typed, "utf-8")
    board.add("Check")
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=project)
    assert listed.split() == [b"memory/tasks.md"]
