"""A small classifier of surfaces, to stand behind the sidecar in the demo. It knows of no gate.

Like most classifiers, it names a class for whatever it is shown.
"""

import argparse
import hashlib
import io

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from PIL import Image
from skimage import data, feature
from sklearn.linear_model import LogisticRegression


def patterns(grey: np.ndarray) -> np.ndarray:
    """How often each local binary pattern occurs."""
    codes = feature.local_binary_pattern(grey, 8, 2, "uniform").astype(int)
    return 100 * np.bincount(codes.ravel(), minlength=10) / codes.size


tiles = [
    (patterns(getattr(data, name)()[top : top + 128, left : left + 128]), name)
    for name in ("brick", "grass", "gravel")
    for top in range(0, 385, 64)
    for left in range(0, 385, 64)
]
model = LogisticRegression(max_iter=1000).fit(*zip(*tiles, strict=True))
app = FastAPI(title="Surface classifier")


@app.get("/readyz")
def readyz() -> dict[str, str]:
    return {"status": "ready"}


@app.post("/predict")
async def predict(request: Request) -> dict[str, float | str]:
    """Classify the image file in the body."""
    body = await request.body()
    try:
        image = Image.open(io.BytesIO(body)).convert("L").resize((128, 128))
    except OSError as error:
        raise HTTPException(400, "send an image file as the body") from error
    [chances] = model.predict_proba([patterns(np.array(image))])
    return {
        "surface": str(model.classes_[chances.argmax()]),
        "confidence": round(float(chances.max()), 3),
        "sha256": hashlib.sha256(body).hexdigest(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9000)
    uvicorn.run(app, **vars(parser.parse_args()))
