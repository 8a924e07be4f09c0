from mqttflow.runtime.model.bulk import address_of
from tests.support.polling import until

from . import app


async def test_another_node_finishes_a_bulk_command_and_each_run_gets_it_once(nodes, monkeypatch):
    monkeypatch.setattr("mqttflow.topics.bulk.PAGE_RUNS", 2)
    await nodes.add(2)
    await nodes.balanced()
    leader, other = sorted(nodes, key=lambda engine: not engine.service.runtime.leads())
    runtime, asked = leader.service.runtime, []
    key = next(key for n in range(10_000) if runtime.store.shards.holds(address_of(key := f"k{n}")))
    send = runtime.core.commits.send_deferred

    def only_the_first_page(deferred):
        asked.append(deferred)
        if len(asked) == 1:
            send(deferred)

    ids = [(await other.start(app.Order, id=f"run-{n}", tags={"batch": "7"})).id for n in range(8)]
    monkeypatch.setattr(runtime.core.commits, "send_deferred", only_the_first_page)
    await other.bulk("signal", "bulk", name="item", tags={"batch": "7"}, key=key)
    await until(lambda: len(asked) == 2)
    assert (await other.bulk_state(key)).done == 2
    await nodes.stop(leader)
    while (state := await other.bulk_state(key)).status == "running":
        pass
    assert (state.done, state.refused) == (8, 0)
    for id in ids:
        await other.signal(id, "item", "last")
        assert await other.result(id) == ["bulk", "last"]
