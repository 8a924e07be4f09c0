import asyncio


async def until(condition, seconds=30):
    """For what sends no event, such as the state of another process. Returns the condition's value."""
    async with asyncio.timeout(seconds):
        while not (found := condition()):
            await asyncio.sleep(0.005)
    return found
