import json

from playwright.sync_api import expect

HUGE = 2**64 + 1


def start(page, id):
    page.get_by_label("Run id").fill(id)
    page.get_by_role("dialog").get_by_role("button", name="Start").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(id)


def form_for(visit, workflow):
    page = visit("workflows")
    page.get_by_role("button", name=f"Start {workflow}").click()
    return page


def test_a_form_sends_nested_optional_and_huge_values_exactly(site, visit):
    page = form_for(visit, "Ship")
    page.get_by_label("serial").fill(str(HUGE))
    page.get_by_label("speed").select_option("express")
    page.get_by_label("city").fill("Zürich")
    page.get_by_label("forward_to").check()
    page.get_by_label("city").last.fill("Bern")
    page.get_by_label("floor").last.fill("0")
    page.get_by_label("weights").check()
    for weight in ["9", ".5"]:
        page.get_by_role("button", name="Add to weights").click()
        page.keyboard.type(weight)
    page.get_by_role("button", name="Remove").first.click()
    page.get_by_label("Edit as JSON").check()
    assert json.loads(page.get_by_label("Input as JSON").input_value())["serial"] == HUGE
    page.get_by_label("Edit as JSON").uncheck()
    start(page, "parcel")

    to = {"city": "Zürich", "floor": None, "forward_to": {"city": "Bern", "floor": 0, "forward_to": None}}
    parcel = {"serial": HUGE, "speed": "express", "to": to, "fragile": False, "note": None, "weights": [0.5]}
    assert site.result("parcel") == parcel
    expect(page.get_by_role("group", name="Result")).to_contain_text(f'"serial": {HUGE}')


def test_a_rejection_is_shown_by_the_form_and_nothing_typed_is_lost(visit):
    page = form_for(visit, "Ship")
    dialog = page.get_by_role("dialog")
    typed = '{"serial": 1, "speed": "warp", "to": {"city": "Bern"}}'
    page.get_by_label("Edit as JSON").check()
    page.get_by_label("Input as JSON").fill(typed)
    page.keyboard.press("Control+Enter")
    expect(dialog.locator(".refusal")).to_contain_text("invalid_input")
    expect(dialog.locator(".refusal")).to_contain_text("speed")
    page.get_by_label("Edit as JSON").click()
    expect(dialog).to_contain_text("The form cannot hold this JSON")
    expect(page.get_by_label("Input as JSON")).to_have_value(typed)


def test_text_and_bytes_are_sent_as_they_are(site, visit):
    page = form_for(visit, "Text")
    page.get_by_label("Input").fill('"15.10"\nü')
    start(page, "text")
    assert site.result("text") == '"15.10"\nü'

    form_for(visit, "Bytes")
    page.get_by_label("from a file").set_input_files({"name": "a.json", "mimeType": "text/json", "buffer": b"\xff\0"})
    start(page, "bytes")
    assert site.result("bytes") == "ff00"
