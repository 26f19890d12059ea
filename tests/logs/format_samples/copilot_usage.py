import sqlite3
from contextlib import closing

from tests.logs.format_samples import Sample
from tests.support.other_agents import iso

COLUMNS = "session_id, model, created_at, input_tokens, output_tokens, cache_read_tokens"


def write(path, requests=((2, 150, 20, 50),)):
    """Each request is its second, and its input, output and cache reads."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE sessions (id, cwd)")
        database.execute("INSERT INTO sessions VALUES ('cop', '/farm')")
        database.execute(f"CREATE TABLE assistant_usage_events (id INTEGER PRIMARY KEY, {COLUMNS})")
        rows = [(iso(second), *tokens) for second, *tokens in requests]
        insert = "INSERT INTO assistant_usage_events VALUES (NULL, 'cop', 'gpt-5', ?, ?, ?, ?)"
        database.executemany(insert, rows)
    return path


SAMPLE = Sample(write=write, calls=0, tasks=[], said=(), last_call=None)
