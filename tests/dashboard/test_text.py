"""Ids, names and payloads stay text, in the page and in addresses."""

import socket

from playwright.sync_api import expect

from tests.support.mqtt import connect_packet, publish_packet

MARKUP = '<img src=x onerror=alert(1)><b class="made">&amp;'
ID = "<img src=x onerror=alert(1)>?a=%2F&\"'\\ ü"


def expect_text(page, where, text):
    expect(where).to_contain_text(text)
    expect(page.locator("main img, dialog img, .made")).to_have_count(0)


def test_markup_stays_text_on_every_page(site, visit):
    site.start("Mirror", ID, MARKUP)
    page = visit("runs?workflow=Mirror")
    main = page.get_by_role("main")
    expect_text(page, main, f"Waiting for signal {ID}")
    page.get_by_role("link", name=ID).click()
    expect_text(page, page.get_by_role("heading", level=1), ID)
    expect_text(page, page.get_by_role("listbox"), MARKUP)

    page.get_by_role("button", name="Send it").click()
    page.get_by_label("Value as JSON").fill('"<img src=y>"')
    page.get_by_role("button", name="Send", exact=True).click()
    expect_text(page, page.get_by_role("complementary"), "ValueError: <img src=y>")

    visit("tables/Mirrored")
    page.get_by_role("button", name=MARKUP).click()
    expect_text(page, page.get_by_role("dialog"), MARKUP)

    with socket.create_connection(("127.0.0.1", site.server.port)) as device:
        device.sendall(connect_packet(MARKUP) + publish_packet(f"workflows/{ID}/start"))
        visit("rejected")
        for text in ["unknown_workflow", f"workflows/{ID}/start", MARKUP]:
            expect_text(page, main, text)


def test_ids_that_look_like_paths_open_their_runs(site, visit):
    page = visit()
    for id in ["..", "%2e", "__proto__"]:
        site.start("Text", id, f"it is {id}")
        page.get_by_label("Open a run by its id").fill(id)
        page.keyboard.press("Enter")
        expect(page.get_by_role("group", name="Result")).to_have_text(f'"it is {id}"')
