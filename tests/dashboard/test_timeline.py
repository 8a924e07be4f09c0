import re

import pytest
from playwright.sync_api import expect


def row(page, name):
    return page.get_by_role("listbox").get_by_role("option", name=name)


def test_a_timeline_shows_retries_children_cost_and_signals_live(site, visit):
    site.start("Order", "order-1")
    page = visit("runs/order-1")
    details = page.get_by_role("complementary")
    expect(row(page, "Waiting for review")).to_be_visible()

    row(page, "charge").click()
    expect(row(page, "charge")).to_contain_text(re.compile(r"2 attempts.*\$0\.5"))
    expect(row(page, "charge").locator(".bar")).to_have_class(["bar error", "bar wait", "bar work"])
    expect(details).to_contain_text("ConnectionError: the bank hung up")
    expect(details).to_contain_text("receipt-7")
    details.get_by_text("Traceback", exact=True).click()
    expect(details.get_by_text("in charge")).to_be_visible()

    site.signal("order-1", "review", '{"approved": true}')
    expect(row(page, "review, signal")).to_contain_text("via HTTP")
    titles = page.locator(".row:not(.turn) .title .name")
    expect(titles).to_have_text(["Started", "charge", "Echo", "Wait for a signal", "review", "pack", "Completed"])
    expect(details).to_contain_text("receipt-7")

    page.get_by_role("link", name="order-1-label").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("order-1-label")
    expect(page.get_by_role("link", name="order-1", exact=True)).to_be_visible()


def test_milliseconds_stay_readable_beside_days(visit):
    days = 3 * 86_400_000
    positions = visit().evaluate(
        """async ([spans, times]) => {
            const { timeScale } = await import("./dashboard/timeline/scale.js");
            return times.map(timeScale(spans.map(([start, end, busy]) => ({ start, end, busy }))).position);
        }""",
        [[[0, 3, True], [3, days, False], [days, days + 9, True]], [0, 3, days, days + 9]],
    )
    assert positions == pytest.approx([0, 0.2, 0.4, 1])


def test_a_long_run_opens_at_its_end_and_draws_only_the_rows_in_view(site, visit):
    site.start("Long", "long", "300", wait=True)
    page = visit("runs/long")
    expect(page.get_by_text("300 steps")).to_be_visible()
    expect(row(page, "count #300,")).to_be_in_viewport()
    page.get_by_role("listbox").press("Home")
    expect(row(page, "count #2,")).to_be_in_viewport()
    assert page.locator(".row").count() < 40
    page.get_by_label("Find in the timeline").fill("#177")
    expect(page.get_by_role("complementary").get_by_role("group", name="Output")).to_have_text("176")


def test_a_large_output_is_a_link(site, visit):
    site.start("Large", "large", wait=True)
    page = visit("runs/large")
    row(page, "a/b?").click()
    address = page.get_by_role("link", name="Open all").get_attribute("href")
    assert site.http.get(address).json() == "x" * 100_000


def test_continuing_as_new_empties_the_timeline(site, visit):
    site.start("Patient", "renewed")
    site.signal("renewed", "go", "1")
    page = visit("runs/renewed")
    expect(row(page, "note")).to_be_visible()
    site.signal("renewed", "go", '"again"')
    expect(page.locator(".row .name")).to_have_text(["Started", re.compile("Turn"), "Waiting for go"])


def test_a_failed_run_is_resumed_and_followed(site, visit):
    site.start("Fragile", "mended", '"mended.txt"', wait=True)
    page = visit("runs/mended")
    expect(page.get_by_role("complementary").get_by_role("group", name="Traceback")).to_contain_text("mended.txt")
    (site.server.folder / "mended.txt").write_text("all is well")
    page.get_by_role("button", name="Resume").click()
    page.get_by_role("button", name="Resume run").click()
    expect(page.get_by_role("complementary").get_by_role("group", name="Result")).to_have_text('"all is well"')
    expect(row(page, "Resume, via HTTP")).to_be_visible()


def test_cancelling_runs_the_clean_up_unless_forced(site, visit):
    for id, force, clean_ups in [("gently", False, 1), ("forced", True, 0)]:
        site.start("Patient", id, '"tidy"')
        page = visit(f"runs/{id}")
        expect(page.get_by_role("heading", level=1)).to_have_text(id)
        page.get_by_role("button", name="Cancel").click()
        page.get_by_label("Force").set_checked(force)
        page.get_by_role("button", name="Cancel run").click()
        expect(row(page, "Cancelled")).to_be_visible()
        expect(row(page, "tidy")).to_have_count(clean_ups)


def test_a_journal_of_many_pages_is_read_once_and_then_followed(site, visit):
    site.start("Patient", "journalled")
    for n in range(3):
        site.signal("journalled", "go", str(n))
    page = visit()
    page.route("**/journal?*", lambda route: route.continue_(url=route.request.url.replace("limit=1000", "limit=2")))
    try:
        expect(row(visit("runs/journalled"), "go, signal")).to_have_count(3)
        site.signal("journalled", "go", "3")
        expect(row(page, "note #4")).to_be_visible()
        expect(row(page, "go, signal")).to_have_count(4)
    finally:
        page.unroute_all(behavior="ignoreErrors")


def test_a_browser_without_shared_workers_follows_a_run(site, visit):
    site.start("Gates", "on-a-phone")
    page = visit()
    page.evaluate("delete window.SharedWorker")
    with page.expect_worker():
        visit("runs/on-a-phone")
    site.signal("on-a-phone", "approve", "null")
    expect(row(page, "pass, completed")).to_be_visible()
