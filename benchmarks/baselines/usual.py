"""Baseline A, as users assemble it: FastAPI, eager fp32 torch, and pytorch-ood."""

import argparse

import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from stack import Stack, preprocess

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("features")
parser.add_argument("--port", type=int)
options = parser.parse_args()
stack, app = Stack(options.features), FastAPI()


@app.get("/health")
def health():
    return "ok"


@app.post("/detect")
async def detect(request: Request):
    data = await request.body()
    return await run_in_threadpool(lambda: stack.scores(preprocess(data)[None])[0])


uvicorn.run(app, port=options.port, access_log=False)
