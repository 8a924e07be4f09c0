"""Answers a support ticket, and asks a person first when the draft is unsure.

Try it with `mqttflow demo`, or serve it with `mqttflow serve examples/triage.py`.
"""

from dataclasses import dataclass

from mqttflow import Context, FatalError, Memo, Retry, Transaction, Workflow

ANSWERS = {
    "password": "You can set a new password under Account > Security.",
    "invoice": "Your invoices are under Account > Billing.",
}


@dataclass
class Question:
    ticket_id: str
    text: str


@dataclass
class Ticket:
    ticket_id: str


@dataclass
class Proposal:
    response: str
    confidence: float


@dataclass
class Review:
    approved_response: str


class FileTicket(Workflow):
    """Stores a customer's question."""

    input = Question

    async def run(self, ctx: Context[Question]) -> None:
        ticket = {"id": ctx.input.ticket_id, "text": ctx.input.text, "status": "open"}
        await ctx.atomic("file", lambda txn: txn.tables.SupportTicket.put(ticket))


class TriageSupportTicket(Workflow):
    """Drafts an answer to a stored ticket, has an unsure one reviewed, and resolves the ticket."""

    input = Ticket
    signals = {"humanReview": Review}

    async def run(self, ctx: Context[Ticket]) -> str:
        ticket = await ctx.step("loadTicket", load_ticket, ctx.input.ticket_id)
        proposal = await ctx.step("draftResponse", draft, ticket, retry=Retry(attempts=5))

        response = proposal.response
        if proposal.confidence < 0.8:
            review = await ctx.signal("humanReview", timeout="24h")
            response = review.approved_response

        await ctx.atomic("resolve", resolve, ticket["id"], response, ctx.id)
        return response


def load_ticket(ticket_id: str, memo: Memo) -> dict:
    ticket = memo.tables.SupportTicket.get(ticket_id)
    if ticket is None:
        raise FatalError(f"there is no ticket {ticket_id!r}; file it with FileTicket, then resume this run")
    return ticket


def draft(ticket: dict) -> Proposal:
    """Looks for a keyword. A call to a language model would go here."""
    for keyword, answer in ANSWERS.items():
        if keyword in ticket["text"].lower():
            return Proposal(answer, confidence=0.95)
    return Proposal("Have you tried turning it off and on again?", confidence=0.3)


def resolve(txn: Transaction, ticket_id: str, response: str, run_id: str) -> None:
    """These writes and the step's checkpoint are one commit, so they happen exactly once."""
    txn.tables.SupportTicket.patch(ticket_id, {"status": "resolved", "response": response})
    txn.tables.ResolvedTicket.put({"id": ticket_id, "resolution": response})
    txn.tables.AuditEntry.put({"event": "ticket_resolved", "run": run_id})
