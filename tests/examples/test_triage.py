import pytest

from examples.triage import ANSWERS, FileTicket, Question, Review, Ticket, TriageSupportTicket
from mqttflow import RunFailed


@pytest.fixture
async def engine(start_engine):
    return await start_engine([FileTicket, TriageSupportTicket])


async def file(engine, text):
    await (await engine.start(FileTicket, Question("t", text))).result()


async def test_a_sure_draft_resolves_the_ticket_without_a_review(engine):
    await file(engine, "Where is my Invoice?")
    triage = await engine.start(TriageSupportTicket, Ticket("t"))
    assert await triage.result() == ANSWERS["invoice"]
    assert engine.tables.SupportTicket.get("t")["status"] == "resolved"
    assert [entry["run"] for entry in engine.tables.AuditEntry.scan()] == [triage.id]


async def test_an_unreviewed_ticket_stays_open(engine):
    await file(engine, "It hums.")
    with pytest.raises(RunFailed, match="WaitTimeout"):
        await (await engine.start(TriageSupportTicket, Ticket("t"))).result()
    assert engine.tables.SupportTicket.get("t")["status"] == "open"


async def test_a_run_that_came_before_its_ticket_can_be_resumed(engine):
    triage = await engine.start(TriageSupportTicket, Ticket("t"))
    with pytest.raises(RunFailed, match="there is no ticket 't'"):
        await triage.result()
    await file(engine, "It hums.")
    await triage.resume()
    await triage.signal("humanReview", Review("It should."))
    assert await triage.result() == "It should."
