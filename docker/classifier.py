"""A small digit classifier, to stand behind the sidecar in the demo. It knows nothing of oodgate.

Like most classifiers, it names a class for whatever it is shown.
"""

import argparse
import hashlib
import io

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

digits = load_digits()
model = LogisticRegression(max_iter=1000).fit(digits.data / 16, digits.target)
app = FastAPI(title="Digit classifier")


@app.get("/readyz")
def readyz() -> dict[str, str]:
    return {"status": "ready"}


@app.post("/predict")
async def predict(request: Request) -> dict[str, int | float | str]:
    """Classify the image file in the body: dark ink on white."""
    body = await request.body()
    try:
        image = Image.open(io.BytesIO(body)).convert("L").resize((8, 8), Image.Resampling.BOX)
    except OSError as error:
        raise HTTPException(400, "send an image file as the body") from error
    [chances] = model.predict_proba(1 - np.asarray(image).reshape(1, -1) / 255)
    return {
        "digit": int(chances.argmax()),
        "confidence": round(float(chances.max()), 3),
        "sha256": hashlib.sha256(body).hexdigest(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9000)
    uvicorn.run(app, **vars(parser.parse_args()))
