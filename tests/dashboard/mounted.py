"""A host program that mounts the API and the dashboard under /ops. Its argument is the port."""

import asyncio
import sys

import uvicorn
from app import Patient
from starlette.applications import Starlette
from starlette.routing import Mount

import mqttflow


async def main(port):
    async with mqttflow.Engine([Patient]) as engine:
        host = Starlette(routes=[Mount("/ops", mqttflow.asgi_app(engine))])
        await uvicorn.Server(uvicorn.Config(host, host="127.0.0.1", port=port)).serve()


asyncio.run(main(int(sys.argv[1])))
