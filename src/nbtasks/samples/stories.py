"""The sample sessions. Between them they show every finding, and some waste."""

from nbtasks.samples.transcript import SampleSession, begin

_HAIKU = "claude-haiku-4-5-20251001"
_SONNET = "claude-sonnet-4-5-20250929"
_OPUS = "claude-opus-4-5-20251101"
_OPUS_WITHOUT_TASK_TOOLS = "claude-opus-4-8"

_CODES = "Add discount codes to the checkout, with tests and docs."


def run_a() -> SampleSession:
    """Hasty: it calls a task done over a failing test, and never gets to the docs."""
    session = SampleSession("sample-a", "shop", "discount codes, run A", "2026-09-14T09:05")
    agent = begin(session, _SONNET, _CODES)
    agent.search("def total")
    agent.read("shop/cart.py", "shop/checkout.py", "shop/models.py")
    agent.plan(
        {
            "Add the discount code model": "Code, percent or fixed amount, expiry, use limit",
            "Apply discounts to the cart total": "Before tax, never below zero",
            "Validate codes at checkout": "Unknown, expired and used-up codes get a message",
            "Add an admin page for codes": "List, create and disable",
            "Document discount codes": "A page in docs/, with two examples",
        }
    )
    agent.depend(2, 1)
    agent.depend(3, 1, 2)
    with agent.working_on(1):
        agent.edit("shop/models.py")
        agent.write("migrations/0012_discount_code.py")
        agent.test("tests/test_models.py", 14)
    with agent.working_on(2):
        agent.edit("shop/cart.py")
        agent.test("tests/test_cart.py", 19, failed=4)
        agent.read("shop/tax.py", "tests/test_cart.py")
        agent.miss_edit("shop/cart.py")
        agent.read("shop/cart.py")
        agent.edit("shop/cart.py", "shop/tax.py")
        agent.test("tests/test_cart.py", 21, failed=2)
        agent.edit("shop/cart.py")
        agent.test("tests/test_cart.py", 22, failed=1)
    with agent.working_on(3):
        agent.edit("shop/checkout.py")
        with agent.subagent(
            "general-purpose", "Write tests for code validation", _SONNET
        ) as helper:
            helper.read("shop/checkout.py", "tests/conftest.py")
            helper.write("tests/test_codes.py")
            helper.test("tests/test_codes.py", 9)
    agent.mark(4, "deleted")
    agent.say("Discount codes work at checkout.")
    agent.hear("A 15% code on $19.99 charges a cent too much.", 140)
    agent.read("shop/money.py")
    agent.plan({"Round discounts in whole cents": "Use Decimal, and round once per order"})
    agent.mark(6, "in_progress")
    agent.edit("shop/money.py", "shop/cart.py")
    agent.test("tests/test_cart.py", 22, failed=1)
    agent.say("One rounding case still fails. Should tax be rounded per line or per order?")
    return session


def run_b() -> SampleSession:
    """The same job with more care: it explores first, and reopens what it got wrong."""
    session = SampleSession("sample-b", "shop", "discount codes, run B", "2026-09-14T13:30")
    agent = begin(session, _OPUS, _CODES)
    with agent.subagent("Explore", "Find how totals and tax are computed", _HAIKU) as helper:
        helper.search("def total")
        helper.read("shop/cart.py", "shop/tax.py", "shop/money.py")
        helper.read("shop/checkout.py", "tests/test_cart.py")
    agent.read("shop/cart.py", "shop/money.py")
    agent.plan(
        {
            "Add the discount code model": "With a migration",
            "Apply discounts to the cart total": "In Decimal, rounded once, before tax",
            "Validate discount codes at checkout": "Expiry, use limit, one code per order",
            "Document discount codes": "For shop owners",
            "Run the whole test suite": "And the linter",
        }
    )
    agent.depend(2, 1)
    agent.depend(5, 2, 3)
    with agent.working_on(1):
        agent.edit("shop/models.py")
        agent.write("migrations/0012_discount_code.py")
    with agent.working_on(2):
        agent.edit("shop/money.py", "shop/cart.py")
        agent.test("tests/test_cart.py", 22, failed=1)
        agent.edit("shop/cart.py")
        agent.test("tests/test_cart.py", 23)
    with agent.working_on(3):
        agent.edit("shop/checkout.py")
        agent.write("tests/test_codes.py")
        agent.test("tests/test_codes.py", 11)
    agent.read("shop/models.py")
    with agent.working_on(1):
        agent.edit("shop/models.py", "migrations/0012_discount_code.py")
    with agent.working_on(4):
        agent.write("docs/discounts.md")
    with agent.working_on(5):
        agent.test("tests", 131)
        agent.shell("ruff check .", "All checks passed!")
    agent.say("Discount codes are in, with tests and docs. All 131 tests pass.")
    return session


def slow_import() -> SampleSession:
    session = SampleSession("sample-import", "ledger", "speed up the import", "2026-09-15T10:10")
    agent = begin(session, _SONNET, "The nightly bank import takes 50 minutes. Get it under 10.")
    agent.read("ledger/importer.py", "ledger/matching.py", "ledger/db.py")
    agent.shell("git log --oneline -20 ledger/importer.py", "(sample: twenty commits)")
    agent.plan(
        {
            "Profile the import": "On one day of statements",
            "Batch the inserts": "One transaction for each file",
            "Index payments by reference": "Matching scans the table for every line",
            "Parse files in parallel": "Only if parsing shows in the profile",
            "Measure again": "The same day of statements",
        }
    )
    agent.depend(5, 2, 3)
    with agent.working_on(1):
        agent.shell("py-spy record -- ledger import day", "command not found", fails=True)
        agent.shell("python -m cProfile -m ledger import day", "match: 71%", seconds=190)
    agent.mark(4, "deleted")
    with agent.subagent("general-purpose", "Batch the inserts", _SONNET) as helper:
        helper.read("ledger/db.py", "ledger/importer.py")
        with helper.working_on(2):
            helper.edit("ledger/db.py", "ledger/importer.py")
            helper.test("tests/test_importer.py", 27)
    with agent.working_on(3):
        agent.write("migrations/0031_payment_reference.py")
        agent.edit("ledger/matching.py")
        agent.test("tests/test_matching.py", 30, failed=3)
        agent.read("tests/test_matching.py", "ledger/references.py")
        agent.edit("ledger/references.py", "ledger/matching.py")
        agent.test("tests/test_matching.py", 33)
    with agent.working_on(5):
        agent.shell("time ledger import day", "real 0m24s", seconds=24)
    agent.say("A day of statements takes 24 seconds, down from 190.")
    return session


def backfill() -> SampleSession:
    session = SampleSession("sample-job", "ledger", "backfill currencies", "2026-09-16T15:40")
    agent = begin(session, _SONNET, "Old payments have no currency. Backfill it from the account.")
    agent.read("ledger/models.py")
    agent.plan(
        {
            "Write the backfill script": "In batches, and safe to run again",
            "Run the backfill on staging": "About 4 million rows",
            "Make the column required": "Once no row is empty",
        }
    )
    agent.depend(3, 2)
    with agent.working_on(1):
        agent.write("scripts/backfill_currency.py")
        agent.shell("python scripts/backfill_currency.py --dry-run", "4,112,380 rows", seconds=35)
    with agent.working_on(2):
        for _ in range(3):
            agent.query("select count(*) from payments", "too many connections", fails=True)
        agent.is_refused("python scripts/backfill_currency.py", "That is production. Use staging.")
        agent.background("python scripts/backfill_currency.py --database staging")
    agent.say("The backfill is under way on staging.")
    return session


def todos() -> SampleSession:
    session = SampleSession("sample-todos", "shop", "upgrade the web framework", "2026-09-17T08:50")
    agent = begin(session, _SONNET, "Upgrade Django to the latest LTS.")
    agent.read("pyproject.toml", "shop/settings.py")
    steps = ["Bump the pinned version", "Fix deprecated calls", "Drop the time zone shim"]
    agent.todos(steps, done=0)
    agent.edit("pyproject.toml")
    agent.shell("uv sync", "Installed 3 packages", seconds=9)
    agent.todos(steps, done=1)
    agent.test("tests", 118, failed=13)
    agent.search("is_ajax|force_text")
    steps[1] = "Fix deprecated calls in views"
    agent.todos(steps, done=1)
    agent.edit("shop/views.py", "shop/api.py", "shop/emails.py")
    agent.test("tests", 131)
    agent.todos(steps, done=2)
    agent.edit("shop/settings.py")
    agent.todos(steps, done=3)
    agent.say("The upgrade is done.")
    agent.hear("Commit it and open a pull request.", 900)  # By now the cache has expired.
    agent.shell("git commit -am 'Upgrade Django'", "[upgrade 5d41c0e] Upgrade Django")
    agent.shell("gh pr create --fill", "https://example.com/shop/pull/12")
    agent.say("It is pull request 12.")
    return session


def no_tasks() -> SampleSession:
    session = SampleSession("sample-prompts", "ledger", "a flaky test", "2026-09-17T14:15")
    agent = begin(session, _OPUS_WITHOUT_TASK_TOOLS, "Why does test_month_end fail now and then?")
    agent.read("tests/test_reports.py", "ledger/reports.py")
    agent.shell("TZ=Pacific/Auckland pytest -k month_end", "1 failed in 0.84s", fails=True)
    agent.say("It takes today's date in local time, and the report uses UTC.")
    agent.hear("Fix it, and look for the same mistake elsewhere.", 75)
    agent.search(r"date\.today")
    agent.edit("tests/test_reports.py", "ledger/reminders.py")
    agent.test("tests", 96)
    agent.say("Fixed there and in the reminders.")
    return session


def hooks() -> SampleSession:
    """Known only from a hook log, which has no token counts."""
    session = SampleSession("sample-hooks", "shop", "order emails", "2026-09-18T11:00")
    session.only_hooks = True
    agent = begin(session, _SONNET, "Sample: send an email when an order ships.")
    agent.plan(
        {
            "Write the email template": "Plain text and HTML",
            "Send it from the shipping webhook": "Once for each parcel",
        }
    )
    with agent.working_on(1):
        agent.write("templates/shipped.html")
    with agent.working_on(2):
        agent.edit("shop/webhooks.py")
        agent.test("tests/test_webhooks.py", 12)
    return session


STORIES = (run_a, run_b, slow_import, backfill, todos, no_tasks, hooks)
